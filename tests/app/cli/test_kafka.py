"""Tests commands on Kafka collections."""

import os

import numpy as np
from support.index_contents import read_rows

import topclass


def test_commands_on_kafka_copy_match_embedded_results(cli, line_index, start_collection):
    url = start_collection(shards=2)
    cli.run_command("register line up rising.json")
    cli.run_command(f"copy line {url}")
    np.save("more.npy", [[200.0, 0.0]])
    cli.run_command(f"add {url} more.npy")
    (added,) = cli.run_search(f"top {url} up -k 1 --min-score 150 --allow-partial")
    assert cli.run_json(f"delete {url} {added}")["deleted"] == 1
    for arguments in ("top {} rising.json --where site=b --include-all", "export {} up", "nearest {} r5"):
        assert (
            cli.run_command(arguments.format(url)).stdout == cli.run_command(arguments.format("line")).stdout
        )
    headers, *shards = (
        text.split() for text in cli.run_command(f"status {url}").stdout.split("\n\n")[1].splitlines()
    )
    assert {"shard", "owner", "count", "lag"} <= set(headers)
    assert sum(int(shard[headers.index("count")]) for shard in shards) == 100
    cli.run_command(f"copy {url} back")
    assert read_rows("back") == read_rows("line")
    cli.run_command(f"drop {url}", input="y\n")
    cli.run_command(f"status {url}", code=1)


def test_add_images_to_kafka_collection_sets_describer(cli, write_images, start_collection):
    url = start_collection(shards=1)
    ids = write_images("red", "pictures/a.png", "pictures/b.png", "pictures/c.png")
    cli.run_command(f"add {url} pictures")
    os.remove(ids[0])
    assert cli.run_json(f"add {url} pictures --sync") == {
        "added": 0,
        "unchanged": 2,
        "moved": 0,
        "not_indexed": {},
        "deleted": 1,
        "problems": [],
    }
    assert {"count": 2, "describer": "siglip-base"}.items() <= cli.run_json(f"status {url}").items()
    (blue_id,) = write_images("blue", "pictures/blue.png")
    cli.run_command(f"add {url} pictures")
    assert cli.run_search(f"top {url} --text 'a blue square' -k 1") == [blue_id]
    cli.run_command(f"label {url} blue --positive {blue_id}")
    os.rename("pictures", "renamed")
    assert cli.run_json(f"add {url} renamed")["moved"] == 3
    cli.run_command(f"copy {url} local --describer colour-gabor")
    with topclass.open("local") as index:
        assert len(index) == 3
        assert index.open_concept("blue").get_labels().positives == [os.path.abspath("renamed/blue.png")]


def test_commands_without_worker_report_missing_worker(cli, line_index, make_collection_url):
    url = make_collection_url()
    cli.run_command(f"create {url} --shards 2")
    np.save("rows.npy", np.eye(2))
    cli.run_command(f"add {url} rows.npy --no-wait")
    assert "safe in Kafka" in cli.run_command(f"add {url} rows.npy --timeout 2", code=1).stderr
    assert "worker" in cli.run_command(f"status {url}").stderr
    assert "worker" in cli.run_command(f"top {url} rising.json --timeout 2", code=1).stderr


def test_copy_sets_and_inherits_positions(cli, line_index, start_collection):
    topclass.Model(topclass.Kernel("rbf", 0.01), [[50.0, 0.0]], [1.0]).save("peak.json")
    url = start_collection(positions=4)
    cli.run_command("copy line listed --positions 4")
    cli.run_command(f"copy listed {url}")
    cli.run_command(f"copy {url} back")
    for location in ("listed", url, "back"):
        assert cli.run_json(f"status {location}")["positions"] == 4
        ids = cli.run_search(f"top {location} peak.json -k 3 --strategy neighbours --ks 2 --mpd 3 --amp 2")
        assert ids == cli.run_search("top line peak.json -k 3 --strategy exact")
    assert (
        "has positions 1, not 4"
        in cli.run_command(f"create {start_collection()} --positions 4", code=1).stderr
    )
