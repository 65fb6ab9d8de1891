"""Test SASL and TLS against a real listener that requires both."""

import base64
import json
import os
import shlex
import subprocess
import time

import pytest
import trustme
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from kafka_processes import TOPCLASS, WorkerProcess

from topclass import InputError
from topclass_streams import BrokerError, LocalBroker, Security, connect, running_worker
from topclass_streams.local_broker.broker import find_free_port

PASSWORD = "correct-horse-7"
SCRAM_LOGIN_MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


@pytest.fixture(scope="module")
def secured_collection(tmp_path_factory):
    """Yield the URL of a collection behind SASL_SSL, and the path of its CA certificate."""
    directory = tmp_path_factory.mktemp("guarded é")
    authority = trustme.CA()
    port = find_free_port()
    certificate = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(directory / "ca.pem")
    key = certificate.private_key_pem.bytes()
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": convert_to_pkcs8(key),
        "ssl.keystore.certificate.chain": certificate.cert_chain_pems[0].bytes().decode(),
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": SCRAM_LOGIN_MODULE,
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": SCRAM_LOGIN_MODULE,
        # Kafka's default validator checks the claims of an unsigned JSON Web Token.
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="{PASSWORD}";'
        ),
    }
    with LocalBroker(directory / "kafka", properties=properties, listeners={"SASL_SSL": port}) as broker:
        admin = AdminClient({"bootstrap.servers": broker.address})
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            upsertion = UserScramCredentialUpsertion(
                "ann", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            admin.alter_user_scram_credentials([upsertion])["ann"].result(30)
        del admin
        with pytest.raises(BrokerError, match="another broker uses"):
            LocalBroker(directory / "kafka").start()
        yield f"kafka://127.0.0.1:{port}/photos", str(directory / "ca.pem")


def convert_to_pkcs8(key):
    from cryptography.hazmat.primitives import serialization as s

    return (
        s.load_pem_private_key(key, None)
        .private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
        .decode()
    )


async def test_sasl_from_environment_and_flags_authenticates_without_logging_the_password(
    secured_collection, vectors, tmp_path
):
    url, ca_file = secured_collection
    login = {"TOPCLASS_SASL_USERNAME": "ann", "TOPCLASS_SASL_PASSWORD": PASSWORD, "TOPCLASS_TLS_CA": ca_file}
    with WorkerProcess(url, tmp_path / "worker", "--shards", 1, env=os.environ | login) as worker:
        await worker.wait_until_ready()
        async with connect(url, security=Security("ann", PASSWORD, ca_file=ca_file)) as client:
            await client.add(range(len(vectors)), vectors)
            assert (await client.nearest(vectors[1], 1)).ids == ["1"]
            assert (await client.get(range(10_000)) == vectors[:10_000]).all()  # in many records of TLS
        flags = ["--sasl-username", "ann", "--sasl-password-file", "-", "--tls-ca", ca_file]
        status = subprocess.run(
            [*TOPCLASS, "status", url, "--json", *flags],
            input=f"{PASSWORD}\n",
            capture_output=True,
            text=True,
            check=True,
        )
        assert f'"count": {len(vectors)}' in status.stdout
        assert worker.stop() == 0
    assert PASSWORD not in worker.log


async def test_connect_with_wrong_password_unknown_ca_or_no_tls_raises(secured_collection):
    url, ca_file = secured_collection
    for security in (Security("ann", "wrong-guess", ca_file=ca_file), Security("ann", PASSWORD), Security()):
        with pytest.raises(BrokerError, match="SASL and TLS settings") as raised:
            await connect(url, security=security, timeout_s=0.5).__aenter__()
        assert "wrong-guess" not in str(raised.value)


def make_token(lifetime_s):
    parts = [{"alg": "none"}, {"sub": "ann", "exp": time.time() + lifetime_s}]
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    )


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
async def test_scram_accepts_only_the_right_password(secured_collection, model, mechanism):
    url, ca_file = secured_collection
    security = Security("ann", PASSWORD, mechanism, ca_file=ca_file)
    async with connect(f"{url}-scram", create=True, shards=1, security=security) as client:
        await client.register(mechanism, model)
        assert mechanism in await client.models()
    with pytest.raises(BrokerError, match="could not log in"):
        await connect(url, security=Security("ann", "wrong", mechanism, ca_file=ca_file)).__aenter__()


async def test_oauthbearer_authenticates_a_worker_and_a_client(
    secured_collection, vectors, tmp_path, monkeypatch
):
    url, ca_file = secured_collection
    token_path = tmp_path / "a token"
    token_path.write_text(make_token(600) + "\n")
    monkeypatch.setenv("TOPCLASS_SASL_TOKEN_COMMAND", f"cat {shlex.quote(str(token_path))}")
    monkeypatch.setenv("TOPCLASS_TLS_CA", ca_file)
    security = Security(token_provider=lambda: make_token(600), ca_file=ca_file)
    async with (
        running_worker(f"{url}-oauth", tmp_path / "worker", shards=1),
        connect(f"{url}-oauth", security=security) as client,
    ):
        await client.add(["a"], vectors[0])
        assert (await client.nearest(vectors[0], 1)).ids == ["a"]


@pytest.mark.parametrize(
    ("token_provider", "cause"),
    [
        (lambda: make_token(-600), "invalid_token"),
        (lambda: 1 / 0, "the token provider failed: division by zero"),
        (lambda: {"access_token": "x"}, "must return the token alone"),
    ],
)
async def test_expired_token_or_failing_provider_names_the_cause(secured_collection, token_provider, cause):
    url, ca_file = secured_collection
    with pytest.raises(BrokerError, match=f"could not log in.*{cause}"):
        await connect(url, security=Security(token_provider=token_provider, ca_file=ca_file)).__aenter__()


def test_oauthbearer_needs_a_token_provider_and_no_password():
    for arguments in (
        {"mechanism": "OAUTHBEARER"},
        {"token_provider": "token"},
        {"token_provider": str, "username": "a"},
    ):
        with pytest.raises(InputError, match=r"token[_ ]provider"):
            Security(**arguments)
