"""Test where a relay resumes."""

from confluent_kafka.admin import AdminClient

from topclass_streams import connect, running_worker


async def test_relay_repeats_nothing_after_its_group_offset_expires(
    broker, make_collection_url, vectors, model, tmp_path
):
    url = make_collection_url()
    async with connect(url, create=True, shards=2) as client:
        await client.register("cat", model)
        matches = await client.watch("cat", -9)
        async with running_worker(url, tmp_path):
            await client.add(["before"], vectors[0])
            await client.settle()
        group_id = f"{url.rpartition('/')[2]}.relay.{client.settings.epoch}"
        admin = AdminClient({"bootstrap.servers": broker.address})
        admin.delete_consumer_groups([group_id])[group_id].result(30)
        async with running_worker(url, tmp_path):
            await client.add(["after"], vectors[1])
            assert [(await anext(matches))["id"] for _ in range(2)] == ["before", "after"]
