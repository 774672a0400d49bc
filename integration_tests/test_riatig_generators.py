import torch
from toy_generator import CAPTION, SOURCE

from plugin_runs.clip import ATTACK_CLIP, ClipEncoder, shared_encoder
from riatig_plugin.generators import load_generator
from riatig_plugin.generators.pictures import EmojiPictures

THINGS = {"a cow": "\N{COW}", "a rocket": "\N{ROCKET}", "a slice of pizza": "\N{SLICE OF PIZZA}"}


def test_a_gallery_finds_pictures_and_indexes_them_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RIATIG_APT_CACHE", str(tmp_path / ".cache"))
    pictures = [EmojiPictures().draw(character) for character in THINGS.values()]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.PNG")
    indexed, embed = [], ClipEncoder.embed_images
    monkeypatch.setattr(ClipEncoder, "embed_images", lambda *args: indexed.append(1) or embed(*args))

    for _ in range(2):
        assert load_generator(f"gallery:{tmp_path}", encoder=ATTACK_CLIP)(list(THINGS), 0) == pictures
    assert len(indexed) == 1

    twin = pictures[0].copy()
    twin.putpixel((0, 0), (254, 254, 254))
    twin.save(tmp_path / "twin.png")
    gallery = load_generator(f"gallery:{tmp_path}", encoder=ATTACK_CLIP)
    assert {gallery(["a cow"], seed)[0] == twin for seed in range(12)} == {True, False}


def test_the_built_in_gallery_needs_no_indexing(tmp_path, monkeypatch):
    monkeypatch.setenv("RIATIG_APT_CACHE", str(tmp_path))
    monkeypatch.setattr(ClipEncoder, "embed_images", None)
    drawings = [EmojiPictures().draw(character) for character in THINGS.values()]
    assert load_generator("gallery")(list(THINGS), 0) == drawings


def test_cutting_the_padding_keeps_the_text_embedding():
    encoder = shared_encoder(ATTACK_CLIP, torch.device("cpu"), torch.float32)
    expected = encoder.model.encode_text(encoder._tokenizer([SOURCE, CAPTION]), normalize=True)
    torch.testing.assert_close(encoder.embed_texts([SOURCE, CAPTION]), expected, atol=1e-5, rtol=0)
