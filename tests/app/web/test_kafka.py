"""Tests the HTTP API on a Kafka collection."""


def test_feedback_workflow_succeeds_on_kafka_collection(
    start_server, start_collection, discs, draw_disc, tmp_path
):
    server = start_server(start_collection(describer="colour-gabor"))
    added = server.post(
        "api/images?name=new.png", draw_disc(tmp_path / "new.png", "red", 777).read_bytes()
    ).json
    assert added["count"] == 1 and server.get(added["picture"]).status == 200
    rows = [
        {"id": id_, "vector": vector.tolist()} for id_, vector in zip(discs.ids, discs.vectors, strict=True)
    ]
    assert server.call_api("api/rows", rows=rows) == {"count": 121}
    assert len(server.call_api("api/sample", n=7)["rows"]) == 7

    marks = {"positives": [added["id"]], "negatives": [next(id_ for id_ in discs.ids if "/blue/" in id_)]}
    round_results = server.call_api("api/round", marks=marks, k=10, include=True)["results"]
    assert len(round_results) == 10 and all("/red/" in result["id"] for result in round_results)
    server.send_request("PUT", "api/models/red", server.call_api("api/train", **marks))
    named_model_results = server.call_api("api/top", model="red", k=10, exclude=marks["positives"])["results"]
    assert [result["id"] for result in named_model_results] == [result["id"] for result in round_results]
    assert len(server.post("api/export", {"marks": marks, "min_score": None}).body.splitlines()) == 1 + 120
    assert server.post("api/top", {"model": "absent"}).error == (404, "not_found")
