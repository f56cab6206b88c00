"""Zip and tar files as people pack them, and as downloads damage them."""

import gzip
import io
import shutil
import tarfile
import zipfile

import pytest

from multiverse_jax.data import archives
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.examples import labelled_examples
from multiverse_jax.data.image_files import expand
from multiverse_jax.data.sources.locate import locate
from multiverse_jax.errors import UserError
from tests.data import samples
from tests.data.samples import data_config, load_path, write_images

CLASSES = ("kočka", "猫")


def read(path):
    return locate(path, data_config(), training=True)


@pytest.fixture
def folder(tmp_path):
    write_images(tmp_path / "set", [f"{name}/{n}.png" for name in CLASSES for n in range(4)])
    return tmp_path / "set"


def files_of(folder, top=""):
    files = sorted(filter(type(folder).is_file, folder.rglob("*")))
    return {top + file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def packed(path, files):
    """A value that is text makes a link."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                info = zipfile.ZipInfo(name)
                info.external_attr = (0o120777 if isinstance(content, str) else 0o100644) << 16
                archive.writestr(info, content)
        return path
    with tarfile.open(path, "w:gz" if path.suffix.endswith("gz") else "w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def changed(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


either_kind = pytest.mark.parametrize("name", ["a.ZIP", "a.tar.gz"])


@either_kind
@pytest.mark.parametrize("top", ["", "./", "/photos/"])
def test_an_archive_is_the_same_data_as_its_folder(folder, caplog, name, top):
    litter = {f"__MACOSX/{top}猫/._0.png": b"x", f"{top}.DS_Store": b"x"}
    archive = packed(folder.parent / name, files_of(folder, top) | litter)
    assert read(archive).fingerprint == read(folder).fingerprint
    assert labelled_examples(archive, data_config())[1] == [n for n in CLASSES for _ in range(4)]
    assert len(expand([archive])) == 8
    assert not caplog.text


def test_names_as_macos_and_powershell_write_them(folder):
    files = {n.replace("/", "\\").replace("猫", "XYZ"): c for n, c in files_of(folder).items()}
    archive = packed(folder.parent / "a.zip", files)
    changed(archive, lambda content: content.replace(b"XYZ", "猫".encode()))
    assert load_path(archive).class_names == CLASSES
    changed(archive, lambda content: content.replace("猫".encode(), b"\x94\x4c_"))
    with pytest.raises(UserError, match=r"not UTF-8. Unpack it"):
        read(archive)


@pytest.mark.parametrize("top", ["", "set/"])
def test_a_table_or_labelled_names_inside(tmp_path, top):
    write_images(tmp_path / "set", [f"{name}_{n}.png" for name in ("ant", "bee") for n in (1, 2)])
    files = files_of(tmp_path / "set", top)
    for training in (True, False):
        source = locate(packed(tmp_path / "a.zip", files), data_config(), training=training)
        assert source.fingerprint == read(tmp_path / "set").fingerprint
    files[f"{top}labels.csv"] = b"id,label\nant_1,x\nant_2,y\nbee_1,x\nbee_2,y"
    assert read(packed(tmp_path / "b.zip", files)).listing.class_names == ("x", "y")


@either_kind
def test_nothing_is_written_outside_the_cache(folder, caplog, name):
    outside = folder.parent / "outside"
    outside.mkdir()
    links = {"猫/same.png": "../kočka/0.png", "out": str(outside), "out/1.txt": b"x"}
    source = read(packed(folder.parent / name, files_of(folder) | links))
    assert len(source.listing.parts["train"].rows) == 9
    assert "links to no file" in caplog.text
    assert not any(file.is_symlink() for file in cache_root().rglob("*"))
    with pytest.raises(UserError, match="leads out of its folder"):
        read(packed(folder.parent / name, {"../" * 30 + f"{outside}/2.txt": b"x"}))
    assert not list(outside.iterdir())


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("a.zip", lambda content: content[:-40]),
        ("a.zip", lambda content: content.replace(b"P6", b"P5", 1)),
        ("a.zip", lambda content: b""),
        ("a.tgz", lambda content: content[:-6]),
        ("a.tgz", lambda content: b"<html>Please sign in</html>"),
        ("a.tar", lambda content: content[:4096]),
        ("a.tar", lambda content: content[:4096] + b"x" * 512 + content[4608:]),
    ],
)
def test_a_damaged_archive_is_refused_and_leaves_nothing(folder, name, change):
    with pytest.raises(UserError, match=rf"^Cannot unpack .*{name}: .* fetch it again"):
        read(changed(packed(folder.parent / name, files_of(folder)), change))
    assert not list(cache_root().rglob("*.png"))


def test_an_encrypted_archive_and_one_with_a_name_twice(tmp_path):
    archive = packed(tmp_path / "a.zip", {"one.png": b"1", "two.png": b"2"})
    with pytest.raises(UserError, match=r"two files at one path, named one.png"):
        read(changed(archive, lambda content: content.replace(b"two", b"one")))
    content = bytearray(archive.read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(UserError, match="is encrypted"):
        read(changed(archive, lambda _: content))


@pytest.mark.parametrize(("size", "message"), [(10**11, "over 20 GB"), (2 * 10**9, "100 times")])
def test_a_size_is_refused_from_its_header_alone(tmp_path, size, message):
    info = tarfile.TarInfo("a/1.png")
    info.size = size
    (tmp_path / "a.tgz").write_bytes(gzip.compress(info.tobuf()))
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.tgz")


@either_kind
def test_too_many_entries_are_refused_before_any_is_written(folder, monkeypatch, name):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 7)
    monkeypatch.delattr(archives, "_place")
    with pytest.raises(UserError, match="over 7 entries"):
        read(packed(folder.parent / name, files_of(folder)))


def test_a_long_zip_file_is_refused_without_being_listed(folder, monkeypatch):
    monkeypatch.setattr(archives, "MAX_ENTRIES", 7)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 5)
    archive = packed(folder.parent / "a.zip", files_of(folder))
    monkeypatch.delattr(archives, "_zip_members")
    with pytest.raises(UserError, match="over 7 entries"):
        read(archive)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.unlink(),
        lambda file: file.rename(file.with_name("00.png")),
        lambda file: changed(file, lambda content: content[::-1]),
        lambda file: shutil.rmtree(file.parents[1]),
    ],
)
def test_it_is_unpacked_once_unless_the_copy_is_spoilt(folder, monkeypatch, spoil):
    archive = packed(folder.parent / "a.zip", files_of(folder))
    copy = archives.unpacked(archive, cache_root())
    with monkeypatch.context() as patch:
        patch.delattr(archives, "_unpack")
        assert archives.unpacked(archive, cache_root()) == copy
    spoil(copy / "猫" / "0.png")
    assert files_of(archives.unpacked(archive, cache_root())) == files_of(folder)


def test_cifar_s_archive_is_read_as_it_is(tmp_path):
    files = {"readme.html": b""} | samples.cifar_files(10)[1]
    assert read(samples.write_archive(tmp_path / "c.tar.gz", files)).kind == "cifar"
    assert not (cache_root() / "unpacked").exists()


def test_the_path_of_the_cache_may_climb(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIVERSE_JAX_CACHE", str(folder / ".." / "other-cache"))
    assert read(packed(tmp_path / "set.zip", files_of(folder))).listing.class_names == CLASSES
