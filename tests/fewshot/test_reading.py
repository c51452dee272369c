"""Folders and zips of classes, as people really have them."""

import io
import shutil
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from reverie import ReverieError, fewshot
from reverie.fewshot import decoding, listing
from reverie.fewshot.decoding import as_pictures

GREY = np.kron(np.random.default_rng(0).integers(1, 255, (4, 4)), np.ones((2, 2))).astype(np.uint8)
PICTURE = Image.fromarray(GREY)


def encoded(image=PICTURE, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def turned_by_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), exif=exif)


CLEAN = {"a/1.png": encoded(), "b/1.png": encoded()}
FORMS = {
    "rgb.PNG": encoded(PICTURE.convert("RGB")),
    "palette.gif": encoded(PICTURE.convert("P"), "GIF"),
    "ink on glass.png": encoded(Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY]))),
    "chalk on glass.png": encoded(Image.fromarray(np.dstack([0 * GREY + 255] * 3 + [GREY]))),
    "deep.png": encoded(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "floats.tif": encoded(Image.fromarray(GREY / np.float32(255)), "TIFF"),
    "print.jpg": encoded(PICTURE.convert("CMYK"), "JPEG", quality=100),
    "really a bitmap.png": encoded(kind="BMP"),
    "sideways.png": turned_by_exif(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_picture_reads_alike(tmp_path, name):
    classes = fewshot.read_classes(written(tmp_path, CLEAN | {f"c/{name}": FORMS[name]}), size=8)
    np.testing.assert_allclose(classes["c"], GREY[None, ..., None], atol=2)


def test_one_colour_picture_of_another_size_makes_all_colour(tmp_path):
    classes = fewshot.read_classes(written(tmp_path, CLEAN | {"b/2.png": encoded(Image.new("RGB", (90, 7), "red"))}))
    assert classes["a"].shape == (1, 32, 32, 3)
    assert np.all(classes["b"][1] == [255, 0, 0])


@pytest.mark.parametrize("pack", [written, zipped])
def test_litter_is_passed_over_and_the_rest_is_named(tmp_path, pack):
    files = {f"set/{name}/1.png": encoded() for name in ("Greek/01", "Greek/02", "Cafe\u0301/01")}
    files |= dict.fromkeys(["__MACOSX/set/Greek/01/._1.png", "set/.git/x/1.png", "set/cover.png"], encoded())
    files |= dict.fromkeys(["set/Greek/01/Thumbs.db", "set/.DS_Store", "set/notes.txt", "set/Greek/02/0.jpg"], b"")
    with pytest.warns(UserWarning) as caught:
        classes = fewshot.read_classes(pack(tmp_path / "data", files | {"set/Greek/01/cut.png": encoded()[:60]}))
    assert {name: len(each) for name, each in classes.items()} == {"Caf\xe9/01": 1, "Greek/01": 1, "Greek/02": 1}
    named = [str(each.message).partition(": ")[2] for each in caught]
    assert named == ["set/notes.txt.", "set/cover.png.", "set/Greek/01/cut.png, set/Greek/02/0.jpg."]


def test_a_zip_with_backslashes_has_folders(tmp_path):
    files = {name.replace("/", "\\"): content for name, content in CLEAN.items()}
    assert list(fewshot.read_classes(zipped(tmp_path / "set.zip", files))) == ["a", "b"]


def test_links_are_followed_once(tmp_path):
    folder = written(tmp_path / "set", CLEAN)
    (folder / "a/loop").symlink_to(folder)
    (folder / "c").symlink_to(shutil.copytree(folder / "b", tmp_path / "elsewhere"))
    (folder / "b/gone.png").symlink_to(tmp_path / "gone")
    with pytest.warns(UserWarning, match=r"gone\.png"):
        assert list(fewshot.read_classes(folder)) == ["a", "b", "c"]


def test_a_class_in_two_splits_is_refused(tmp_path):
    files = {f"{split}/{name}": content for split in ("train", "test") for name, content in CLEAN.items()}
    with pytest.raises(ReverieError, match="as test/a and train/a"):
        fewshot.read_classes(written(tmp_path, files))


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_huge_picture_is_refused_by_its_header(tmp_path, side):
    header = b"IHDR" + struct.pack(">II", side, side) + encoded()[24:29]
    huge = encoded()[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded()[33:]
    with pytest.raises(ReverieError, match=r"b/huge\.png has over"):
        fewshot.read_classes(written(tmp_path, CLEAN | {"b/huge.png": huge}))


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (listing, "MOST_FILES", "files"),
        (listing, "MOST_ZIP_BYTES", "unpacks to over"),
        (decoding, "MOST_FILE_BYTES", "Shrink it"),
        (decoding, "MOST_PIXELS_IN_ALL", "pixels"),
        (decoding, "MOST_KEPT_BYTES", "take over"),
    ],
)
def test_limits_are_checked_before_decoding(tmp_path, monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 1)
    monkeypatch.setattr(decoding, "_resized", lambda *_: pytest.fail("decoded"))
    with pytest.raises(ReverieError, match=words):
        fewshot.read_classes(zipped(tmp_path / "set.zip", CLEAN))


def test_what_holds_no_classes_is_refused(tmp_path):
    (cut := tmp_path / "cut.zip").write_bytes(zipped(tmp_path / "whole.zip", CLEAN).read_bytes()[:-30])
    (tmp_path / "empty").mkdir()
    for path, words in {
        tmp_path / "absent": "Check the path",
        tmp_path / "empty": "no picture",
        cut: "cannot be read as a zip",
        zipped(tmp_path / "bzip.zip", CLEAN, zipfile.ZIP_BZIP2): "unusual compression",
        written(tmp_path / "flat", {"1.png": encoded(), "2.png": encoded()}): "its own folder",
    }.items():
        with pytest.raises(ReverieError, match=words):
            fewshot.read_classes(path)


def test_arrays_and_images_read_like_files():
    forms = [PICTURE, GREY, GREY / 255, GREY.astype(float), GREY.tolist(), np.stack([GREY] * 3), GREY[..., None]]
    assert np.all(as_pictures(forms, 8, "images")[0] == GREY[..., None])


@pytest.mark.parametrize(
    "given", [[], None, GREY, np.dstack([GREY] * 3), [GREY * np.nan], [GREY * 1e4], [[1, 2]], [{}]]
)
def test_other_arrays_are_refused(given):
    with pytest.raises(ReverieError, match="images"):
        as_pictures(given, 8, "images")


def test_pictures_of_12_bits_keep_their_brightness(tmp_path):
    deep = Image.fromarray(np.rint(GREY / 255 * 4095).astype(np.uint16))
    files = {"deep/1.png": encoded(deep), "plain/1.png": encoded(Image.fromarray(GREY))}
    classes = fewshot.read_classes(written(tmp_path, files))
    np.testing.assert_array_equal(classes["deep"], classes["plain"])


def test_a_class_within_a_class_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="a/more lies within"):
        fewshot.read_classes(written(tmp_path, CLEAN | {"a/more/1.png": encoded()}))


@pytest.mark.parametrize("is_zip", [False, True])
def test_an_empty_class_folder_is_named(tmp_path, is_zip):
    (written(tmp_path / "set", CLEAN) / "owls" / "young").mkdir(parents=True)
    path = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set") if is_zip else tmp_path / "set"
    with pytest.warns(UserWarning, match=r"folders that hold no picture: owls\.$"):
        assert list(fewshot.read_classes(path)) == ["a", "b"]
