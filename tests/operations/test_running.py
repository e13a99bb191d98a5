"""Health, TLS and workers."""

import contextlib
import datetime
import ipaddress
import ssl
import subprocess

import httpx2
import psutil
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.auth.wire import Peer
from tests.operations.plants import PLANT, plant
from tests.support import TERCET, eventually, free_port, is_listening, until


async def test_health_needs_no_token_no_store_and_no_free_slot(tmp_path):
    env = {"TERCET_STORE": f"redis://127.0.0.1:{free_port()}"}
    hold = {"name": "hold", "_meta": {"progressToken": 1}}
    with plant(tmp_path, env=env, calls=1) as server:
        async with Peer(server.url, "alice") as peer, peer.stream(peer.request("tools/call", hold)):
            for method in ("GET", "HEAD"):
                health = await peer.http.request(method, server.url.replace("/mcp", "/health"))
                assert health.status_code == 200
        assert "health" not in server.log


@pytest.fixture
def tls(tmp_path):
    """The paths of a self-signed certificate for loopback, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, paths = serialization.Encoding.PEM, (tmp_path / "cert.pem", tmp_path / "key.pem")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


@pytest.mark.parametrize("workers", [1, 2])
async def test_with_a_certificate_the_server_speaks_https_only(tmp_path, tls, workers):
    trust = ssl.create_default_context(cafile=tls[0])
    with plant(tmp_path, "--tls-cert", tls[0], "--tls-key", tls[1], "--workers", workers) as server:
        async with Peer(server.url.replace("http:", "https:"), "alice", verify=trust) as peer:
            assert await peer.text("measure", value="x" * 3_000_000) == "3000000"
            assert len(await peer.text("fill", size=3_000_000)) == 3_000_000
        async with Peer(server.url, "alice") as peer:
            with pytest.raises(httpx2.TransportError):
                await peer.post("tools/list")


def test_a_key_that_is_no_key_stops_the_start_with_a_plain_message(tls):
    options = ["--port", str(free_port()), "--tls-cert", tls[0], "--tls-key", tls[0]]
    command = [*TERCET, "run", PLANT, "--http", "--dev", *options]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert "cert.pem" in ended.stderr
    assert "Traceback" not in ended.stderr


async def test_a_dead_worker_is_replaced_and_none_outlives_the_server(tmp_path):
    seen = set()

    def sees(count):
        async def look():
            async with Peer(server.url, "alice") as peer:
                seen.add(int(await peer.text("pid")))
            return len(seen) == count

        return look

    with plant(tmp_path, "--workers", 2) as server:
        await until(sees(2))
        victim = psutil.Process(min(seen))
        assert victim in psutil.Process(server.process.pid).children(recursive=True)
        victim.kill()
        eventually(lambda: not is_alive(victim.pid))
        await until(sees(3))
    assert not any(map(is_alive, seen))
    assert not is_listening(server.port)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
