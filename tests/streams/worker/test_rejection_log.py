import asyncio

from support.kafka_messages import make_records

from topclass.errors import InputError
from topclass_streams.messages.dead_letter import Rejection
from topclass_streams.worker.rejection_log import RejectionLog


async def test_rejections_within_an_interval_share_one_log_line(caplog):
    log = RejectionLog(interval_s=0.01)
    rejections = [Rejection(*make_records((b"a", b"")), InputError("the reason"))]
    for _ in range(100):
        log.report_rejections(rejections, "crawl", 3)
    assert len(caplog.records) == 1
    await asyncio.sleep(0.05)
    log.close()
    assert [record.args[0] for record in caplog.records] == [1, 99]
    assert "crawl, partition 3, offset 0: the reason" in caplog.text
