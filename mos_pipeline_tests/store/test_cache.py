import os
import time

from mos_pipeline.store.cache import GRACE_DAYS, Cache


def age(folder, days):
    then = time.time() - days * 86_400
    for path in folder.rglob("*"):
        os.utime(path, (then, then))


def test_a_result_belongs_to_its_content_and_its_method(tmp_path):
    Cache(tmp_path).shelf("vmaf", 1).put(["clip"], b"\n88\n")
    cache = Cache(tmp_path)
    assert cache.shelf("vmaf", 1).get(["clip"]) == b"\n88\n"
    assert cache.shelf("vmaf", 2).get(["clip"]) is None
    assert cache.shelf("vmaf", 1).get(["other"]) is None


def test_an_item_torn_at_any_byte_is_unknown(tmp_path):
    shelf = Cache(tmp_path).shelf("method")
    shelf.put("clip", b"result")
    [path] = tmp_path.glob("*/*")
    whole = path.read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        assert shelf.get("clip") is None


def test_an_item_stays_while_a_build_uses_it_and_for_the_grace_after(tmp_path):
    def kept():
        return {name for name in ("used", "let go", "stray") if Cache(tmp_path).shelf().get(name)}

    first, second = Cache(tmp_path), Cache(tmp_path)
    Cache(tmp_path).shelf().put("stray", b"1")
    for name in ("used", "let go"):
        first.shelf().put(name, b"1")
    first.claim("step", first.used)
    age(tmp_path, 10 * GRACE_DAYS)
    second.shelf().get("used")
    second.claim("step", second.used)
    second.prune()
    assert kept() == {"used", "let go"}
    age(tmp_path, GRACE_DAYS + 1)
    second.prune()
    assert kept() == {"used"}
