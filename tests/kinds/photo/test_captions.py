"""Captions: their files, the layer that takes them, the prior that draws from them, prompts."""

import json
import re
import shutil
import string

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import undiffuse
from undiffuse import InputError
from undiffuse.core import Condition, Level
from undiffuse.files.arrays.folder import scan
from undiffuse.files.captions import read_captions
from undiffuse.files.items import Items
from undiffuse.jobs import sample
from undiffuse.kinds.photo import sentences
from undiffuse.kinds.photo.captions import MOST_SHIFT, CaptionPrior, as_text, level_shift
from undiffuse.nets.layers import TextInput
from undiffuse.settings import Sampling

COLOURS = {"red": (220, 40, 40), "green": (40, 220, 40), "blue": (40, 40, 220)}
QUICK = {"iterations": 2, "batch_size": 4, "width": 16}


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Return a folder of bars of three colours on two sides. None is blue and on the right."""
    folder, rng = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    kinds = [(c, side) for c in COLOURS for side in ("left", "right")][:-1]
    for number, (colour, side) in enumerate(8 * kinds):
        image = rng.integers(20, 40, (8, 8, 3), np.uint8)
        image[:, :4] = COLOURS[colour]
        Image.fromarray(image[:, :: 1 if side == "left" else -1]).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(f"{colour} {side}")
    return folder


@pytest.fixture(scope="module")
def painter(bars):
    return undiffuse.train(bars, iterations=250, batch_size=16, width=32, holdout=0, augment=False)


def described(images):
    """Return the colour and the side of each image's bar."""
    halves = images.reshape(len(images), 8, 2, 4, 3).mean((1, 3)).reshape(len(images), 6)
    return [f"{[*COLOURS][n % 3]} {['left', 'right'][n // 3]}" for n in halves.argmax(1)]


def captions_in(folder):
    listing = scan(folder, captioned=True)
    found, notices = read_captions(listing.paths, listing.captions)
    return {p.removeprefix(f"{folder}/"): text for p, text in found.items()}, notices, listing


def test_captions_are_read_as_people_save_them(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in "a.png", "b.v2.JPG", "c.png", "d.png", "e.png", "sub/cafe\u0301.png", "boxes.png":
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    (tmp_path / "a.txt").write_bytes("\ufeffa café,\r\n  at night\r\n".encode())
    texts = {"b.v2.TXT": "b", "c.png.txt": "c", "lost.txt": "x", "e.txt": " ", "boxes.txt": "0 .5"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    lines = [
        {"file_name": "a.png", "text": "overruled"},
        {"file_name": "sub\\café.png", "caption": ["one\u2028two", "three"]},
        {"file_name": "./gone.png", "prompt": "y"},
        {"file_name": "d.png", "label": 3},
    ]
    content = "\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines) + "\r\n\r\n"
    (tmp_path / "metadata.jsonl").write_text(content, "utf-8")
    found, (orphans, wordless), listing = captions_in(tmp_path)
    expected = {"a.png": "a café, at night", "b.v2.JPG": "b", "c.png": "c"}
    assert found == expected | {"sub/cafe\u0301.png": "one two"} and not listing.notices
    assert "gone.png" in orphans and "lost.txt" in orphans and "boxes.txt" in wordless


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "café".encode("cp1252"), "not UTF-8.*a.txt"),
        ("a.txt", b"0 0.5 1e-05 .2 .1\n", "mostly numbers"),
        ("a.txt", b"Car 0.00 0 -1.58 587.01", "mostly numbers"),
        ("metadata.jsonl", b'\n{"text": "no file"}', "line 2 of"),
        ("metadata.jsonl", b"a.png,a cat", "line 1 of"),
        ("metadata.jsonl", b'{"file_name": "a.png", "text": 3}', "line 1 of"),
    ],
)
def test_what_is_no_caption_is_named_and_skipped(tmp_path, name, content, message):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / name).write_bytes(content)
    found, (notice,), _ = captions_in(tmp_path)
    assert not found and re.search(message, notice)
    with pytest.raises(InputError, match=f"has no captions.*{message}"):
        undiffuse.train(tmp_path, captions=True)


def test_a_licence_alone_is_no_caption(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "LICENSE.txt").write_text("CC-BY")
    found, notices, listing = captions_in(tmp_path)
    assert not (found or notices) and "LICENSE.txt" in listing.notices[0]


def test_embeddings_are_the_unpadded_means_and_are_cached(monkeypatch):
    texts, (tokenizer, network) = ["red", "", "a b c left", "red"], sentences.encoder()
    found, cut = sentences.embed(texts)
    for text, row in zip(texts, found, strict=True):
        mean = network(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1)[0]
        assert_close(row, bool(text) * mean / mean.norm(), atol=1e-5, rtol=0)
    monkeypatch.setattr(sentences, "encoder", None)
    assert sentences.embed(texts)[0].equal(found) and not cut


def test_whitening_halves_the_spectrum_and_keeps_the_function():
    layer, spreads = TextInput(4, 3), torch.tensor([1.0, 0.1, 0.01, 0.0])
    torch.nn.init.normal_(layer.linear.weight)
    texts = 1 + spreads * torch.randn(5000, 4)
    before = layer(texts[:, None])
    layer.fit(texts)
    assert_close(layer(texts[:, None]), before, atol=1e-4, rtol=0)
    variances = ((texts - layer.centre) @ layer.axes).var(0).flip(0)
    assert_close(variances / variances[0], spreads, atol=1e-6, rtol=0.05)
    assert not layer(torch.zeros(1, 2, 4)).any()


def test_the_prior_draws_among_equal_captions_and_moves_by_analogy():
    words = torch.eye(4)  # Two colours and two sides. The last pair is left out.
    captions = torch.stack([words[a] + words[b] for a in (0, 1) for b in (2, 3)]) / 2**0.5
    slope, own = torch.randn(4, 32), torch.zeros(300, 32)
    own[:, 0] = torch.arange(300) % 2 / 10
    embeddings = captions[:3].repeat_interleave(100, 0)
    prior = CaptionPrior.of(embeddings, embeddings @ slope + own, torch.zeros(300).long(), 0.0)
    noise = torch.randn(2000, 40)
    for caption in captions:
        drawn = prior.draw(as_text(caption.expand(2000, -1)), noise).values("vector")
        rest = drawn - caption @ slope
        assert (
            rest[:, 1:].abs().max() < 0.02 and abs((rest[:, 0] > 0.05).float().mean() - 0.5) < 0.05
        )
    unprompted = prior.draw(Condition(), noise).values("text")[:, 0]
    shares = (unprompted @ captions.T > 0.99).float().mean(0)
    assert_close(shares, torch.tensor([1, 1, 1, 0]) / 3, atol=0.04, rtol=0)


def test_the_prior_keeps_to_a_label_and_otherwise_takes_its_images():
    prior = CaptionPrior.of(torch.eye(3), torch.zeros(3, 0), torch.tensor([0, 1, 1]), 0.0)
    labels, noise = torch.tensor([-1, -1, 0]), torch.randn(3, 40)
    texts = torch.eye(3)[[0, 2, 0]] * torch.tensor([[1], [1], [0]])
    drawn = prior.draw(Condition.of_labels(labels) | as_text(texts), noise)
    assert drawn.values("label").tolist() == [0, 1, 0] and drawn.vector is None
    assert_close(drawn.values("text")[:, 0], torch.eye(3)[[0, 2, 0]])


def test_levels_rise_only_for_captions_that_tell_the_layout(rng):
    embeddings, rows = torch.eye(4).repeat(50, 1), np.arange(200)
    noise = rng.integers(0, 256, (200, 8, 8), np.uint8)
    assert level_shift(embeddings, Items(noise, ""), rows) < 0.05
    assert level_shift(embeddings, Items(noise[rows % 4], ""), rows) == MOST_SHIFT


def test_samples_follow_their_prompts(painter, tmp_path, command):
    prompts = ["red left", "green right", "blue left", "red right"]
    assert described(painter.sample(12, prompt=prompts)) == 3 * prompts
    assert len(set(described(painter.sample(40)))) >= 4
    painter.save(tmp_path / "model")
    assert command('sample model --prompt "green left" -o out.npy')[0] == 0
    assert (np.load("out.npy") == painter.sample(prompt="green left")).all()


@pytest.mark.parametrize(("stated", "weight"), [(3, 3), (None, 1.5)])
def test_guidance_steers_away_from_the_negative_prompt(painter, stated, weight):
    settings = Sampling(n=2, prompt="red left", negative_prompt="green left", guidance=stated)
    samples, level = sample.generation(painter, settings), Level.unit(5.0)
    x, condition, *_ = samples.start(range(2))
    red, green = (
        painter.denoiser(x, level, as_text(sentences.embed(2 * [text])[0]).to(x.device)).clean
        for text in ("red left", "green left")
    )
    assert (red - green)[:, 0, :, :4].mean() > 1
    assert_close(
        samples.guided(x, level, condition).clean, green + weight * (red - green), atol=1e-4, rtol=0
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:At `steps")
def test_a_student_follows_prompts(painter, bars):
    student, prompts = undiffuse.distill(painter, bars, iterations=200), ["red left", "green right"]
    assert described(student.sample(8, prompt=prompts)) == 4 * prompts
    with pytest.raises(InputError, match="built in"):
        student.sample(prompt="red", negative_prompt="blue")


def test_latents_and_representations_go_with_captions(album, tmp_path, save_autoencoder):
    folder = shutil.copytree(album, tmp_path / "album")
    for path in sorted(folder.glob("red/*.jpg")):
        path.with_suffix(".txt").write_text(f"red {string.ascii_lowercase[int(path.stem)]}")
    save_autoencoder(tmp_path / "autoencoder")
    settings = {"autoencoder": tmp_path / "autoencoder", "size": 32} | QUICK
    settings |= {"iterations": 10, "holdout": 0}
    undiffuse.train(folder, tmp_path / "out", **settings)
    model = undiffuse.load(tmp_path / "out")
    first, second = (
        sample.generation(model, Sampling(prompt=text)).all_encoded() for text in ("red a", "red c")
    )
    assert model.config.kind == "latent" and (first - second).abs().max() > 1e-4
    assert model.attachments["captions"]["centres"].shape == (24, 32)
    (folder / "red" / "00.txt").write_text("green")
    with pytest.raises(InputError, match="the captions changed"):
        undiffuse.train(folder, tmp_path / "out", resume=True, **settings)


def test_fine_tuning_keeps_what_the_captions_meant(painter, bars):
    tuned = undiffuse.train(bars, init=painter, iterations=1, learning_rate=1e-6, holdout=0.3)
    assert described(tuned.sample(prompt=["red left", "green right"])) == [
        "red left",
        "green right",
    ]


def test_captions_can_be_switched_off_and_never_break_a_run(bars, album, monkeypatch):
    assert undiffuse.train(bars, captions=False, **QUICK).config.kind == "array"
    with pytest.raises(InputError, match="has no captions"):
        undiffuse.train(album, captions=True, **QUICK)

    def absent(texts):
        raise InputError("No encoder.")

    monkeypatch.setattr(sentences, "embed", absent)
    with pytest.warns(UserWarning, match="No encoder. Training goes on without the captions"):
        plain = undiffuse.train(bars, **QUICK)
    with pytest.raises(InputError, match="trained on captions"):
        plain.sample(prompt="red")
    with pytest.raises(InputError, match="No encoder"):
        undiffuse.train(bars, captions=True, **QUICK)


def test_what_a_prompt_cannot_do_is_refused(painter):
    with pytest.raises(InputError, match="too long"):
        painter.sample(prompt="a " * 300)
    with pytest.raises(InputError, match="only of a published pipeline"):
        painter.fill(np.zeros((1, 8, 8, 3), np.uint8), np.eye(8), prompt="red")
