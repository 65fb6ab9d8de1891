"""Tests the Host and cross-site checks."""

ADD_REQUEST = {"rows": [{"id": "new", "vector": [0] * 8}]}


def list_routes(server):
    paths = server.get("openapi.json").json["paths"]
    documented_routes = [
        (method.upper(), path.replace("{", "").replace("}", "")) for path in paths for method in paths[path]
    ]
    other_paths = ("/", "/openapi.json", "/static/main.js", "/nowhere")
    return [*documented_routes, *(("GET", path) for path in other_paths), ("OPTIONS", "/api/rows")]


def test_unknown_host_is_rejected_on_every_route(point_server):
    for method, path in list_routes(point_server):
        assert point_server.send_request(method, path, Host="other.example").error == (403, "forbidden"), path
    for host in ("", "localhost.other.example", "other.example@localhost", "localhost/x", "[", "caf\xe9"):
        assert point_server.get("health", Host=host).status in (400, 403), host


def test_loopback_and_allowed_hosts_are_accepted_on_any_port(start_server, point_index):
    server = start_server(point_index, allowed_hosts=["Photos.example:8443"])
    for host in ("localhost", "LOCALHOST:9", "127.0.0.1:1", "[::1]:8000", "photos.example"):
        assert server.get("health", Host=host).status == 200, host


def test_cross_site_requests_are_rejected_except_navigation_to_page(point_server):
    for method, path in list_routes(point_server):
        for headers in (
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec_Fetch_Site": "cross-site"},
            {"Sec_Fetch_Site": "same-site"},
        ):
            response = point_server.send_request(method, path, ADD_REQUEST, **headers)
            assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers, (
                path,
                headers,
            )
    assert point_server.post("api/rows", ADD_REQUEST, Content_Type="text/plain").status == 400
    assert point_server.get("api/status").json["count"] == 600
    page = point_server.get("/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert page.status == 200 and "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert point_server.post("api/rows", ADD_REQUEST, Origin=point_server.url.rstrip("/")).json == {
        "count": 601
    }
