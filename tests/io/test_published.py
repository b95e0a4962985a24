import functools
import hashlib
import http.server
import threading

import pytest

import cdms_jax as cdms
from cdms_jax.io import published

TEXT = b"Row,PCr20,y\n1,2e-6,-3\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A stand-in for the published files, on a loopback server."""
    (tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(published, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(published, "SHA256", {"scan.csv": hashlib.sha256(TEXT).hexdigest()})
        monkeypatch.setattr(published.platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("CDMS_DATA_DIR")
        yield tmp_path / "site/scan.csv"
        server.shutdown()


def test_downloads_once_and_again_if_the_copy_is_damaged(served):
    served.write_bytes(TEXT)
    (path,) = published.published_files()
    path.write_bytes(TEXT[:-3])
    assert published.published_files()[0].read_bytes() == TEXT
    served.unlink()
    assert published.published_files() == [path]


def test_a_damaged_download_is_recognised_and_not_kept(served, tmp_path):
    served.write_bytes(TEXT[:-3])
    with pytest.raises(cdms.CdmsError, match="damaged"):
        cdms.published_scan()
    assert not list(tmp_path.glob("cache/*/*"))


def test_without_the_files_the_error_says_what_to_put_where(served, tmp_path, monkeypatch):
    with pytest.raises(cdms.CdmsError, match=r"Put scan\.csv from .* CDMS_DATA_DIR"):
        cdms.published_scan()
    monkeypatch.setenv("CDMS_DATA_DIR", str(tmp_path))
    with pytest.raises(cdms.CdmsError, match=r"lacks scan\.csv"):
        cdms.published_scan()
    (tmp_path / "scan.csv").write_bytes(b"y\n1\n")
    with pytest.raises(cdms.CdmsError, match="SHA-256"):
        cdms.published_scan()


def test_the_real_scan_has_the_papers_positions(scan):
    assert (len(scan), sorted(set(scan["y"]))) == (7151, sorted(published.POSITIONS_MM))
    assert scan["y"].isin(published.HELD_OUT_MM).sum() == 1515
