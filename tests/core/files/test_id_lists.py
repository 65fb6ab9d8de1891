import io

import pandas
import pytest

from topclass import InputError, LimitError, limits
from topclass.files.id_lists import parse_id_list

EXPECTED = ["17", "/my photos/a.jpg"]
VARIANTS = {
    "lines": "17\n/my photos/a.jpg\n",
    "windows": "\ufeff17\r\n\r\n/my photos/a.jpg",
    "old mac": "17\r/my photos/a.jpg\r",
    "padded and quoted": ' 17 \n"/my photos/a.jpg"\n',
    "shell quotes": "17\n'/my photos/a.jpg' \n",
    "single column": 'ID\n="17"\n/my photos/a.jpg\n',
    "spreadsheet rows": "17\t7\n/my photos/a.jpg\t8\n",
    "piped attribute named id": "17\t0.5\tid\n/my photos/a.jpg\t-1.5\tid\n",
    "export": "id,score\r\n17,0.5\r\n/my photos/a.jpg,0.25\r\n",
    "export without header": "17,0.5\n/my photos/a.jpg,0.25\n",
    "german": "Auswahl;\n;\nscore; Id \n0,5;17\n;\n0,25;/my photos/a.jpg\n",
    "joined exports": "id,score\n17,0.5\nid,score\n/my photos/a.jpg,0.25\n",
    "multi-line cell": 'note,id\n"a\nb",17\n,/my photos/a.jpg\n',
    "terminal table": "rank    score  id\n   1  0.50000  17\n   2  0.25000  /my photos/a.jpg\n",
    "json lines": '{"id": 17}\n\n{"ID": "/my photos/a.jpg", "score": 1}\n',
    "json array": '[17,\n "/my photos/a.jpg"]',
    "search reply": '{"id": "request", "results": [{"id": "17"}, {"id": "/my photos/a.jpg"}]}',
}


def parse_names(content):
    return [entry.name for entry in parse_id_list(content)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_id_list_variant_gives_same_ids_from_text_and_bytes(variant):
    assert parse_names(VARIANTS[variant]) == parse_names(VARIANTS[variant].encode()) == EXPECTED


@pytest.mark.parametrize(
    "ids", [[], ["a,b.jpg", "c.jpg"], ["1,2,3"], ["[draft] a.jpg"], ["{3F25-04E0}"], ["a", "id"], ["# 1"]]
)
def test_plain_line_is_one_id(ids):
    assert parse_names("\n".join(ids)) == ids


def test_value_column_is_read_in_every_format():
    pandas.DataFrame({"Label": [True], "id": [17]}).to_parquet(parquet := io.BytesIO())
    for content in ("label,id\ntrue,17", "17\ttrue", '{"id": 17, "label": true}', parquet.getvalue()):
        (entry,) = parse_id_list(content, "label")
        assert (entry.name, entry.value) == ("17", "true")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a".encode("utf-16"), "not UTF-8"),
        ('{"id": 1}\n{"id"', "line 2 .* not valid JSON"),
        ('{"id": 1}\n{"name": 2}', 'record 2 .* no "id"'),
        ("id,score\na,b,0.5", "line 2 .* more cells"),
        ('id,score\n"a,0.5\nb,0.5', "not valid CSV"),
        ("id,ID\na,b", "two columns"),
        ("a\n1.23457E+17", "line 2 .* rounded"),
        (b"PAR1 PAR1", "not valid Parquet"),
    ],
)
def test_malformed_id_list_is_rejected_with_cause(content, message):
    with pytest.raises(InputError, match=message):
        parse_id_list(content)


def test_id_list_over_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ID_LIST_BYTES", 4)
    with pytest.raises(LimitError):
        parse_id_list("a\nb\nc\n")
