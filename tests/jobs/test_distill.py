import json
from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import undiffuse
from undiffuse.jobs.distill import distillation
from undiffuse.parts.generation import Generation
from undiffuse.recipes import METHODS, vsd
from undiffuse.report.distances import frechet_distance
from undiffuse.settings import Distilling, Sampling

pytestmark = pytest.mark.filterwarnings("ignore:At `steps")
QUICK = {"iterations": 4, "batch_size": 4}


@pytest.fixture(scope="module")
def student(blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    undiffuse.distill(blobs, None, folder, iterations=10, batch_size=32)
    return folder


@pytest.fixture(scope="module")
def pictures():
    items = np.random.default_rng(0).integers(0, 200, (40, 6, 6, 3), np.uint8)
    return items, undiffuse.train(items, labels=np.arange(40) % 2, iterations=20, width=16)


@pytest.mark.slow
def test_the_default_needs_no_data_and_keeps_labels_and_their_shares(blobs, tmp_path):
    undiffuse.distill(blobs, None, tmp_path, iterations=200, batch_size=256)
    model = undiffuse.load(tmp_path)
    for steps in (1, 2):
        assert (model.sample(3000, steps=steps)[:, 0] < 150).mean() == pytest.approx(0.25, abs=0.03)
        left = model.sample(1000, label="left", steps=steps)
        assert np.median(left, 0) == pytest.approx([100, -3], rel=0.06)
        deviation = np.subtract(*np.quantile(left[:, 0], [0.84, 0.16])) / 2
        assert deviation == pytest.approx(10, rel=0.3)
    assert all(row["student"] < row["teacher"] / 2 for row in model.config.training["comparison"])
    np.testing.assert_allclose(*(model.sample(9, steps=2, batch_size=n) for n in (2, 9)), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("guidance", "low", "high"), [(None, 0.4, 0.65), (2, 0.17, 0.33)])
def test_the_data_pulls_the_shares_unless_guidance_is_asked_for(rng, guidance, low, high):
    """The teacher has a quarter on the left, and the data 0.6."""

    def blobs(left):
        return rng.normal(size=(1000, 2)) / 4 + np.outer(rng.random(1000) > left, [4, 0])

    teacher = undiffuse.train(blobs(0.25), iterations=150, width=32, batch_size=256)
    asked = {"guidance": guidance, "guide": teacher} if guidance else {}
    fast = undiffuse.distill(
        teacher, blobs(0.6), method="ctm", iterations=30, batch_size=512, **asked
    )
    assert low < (fast.sample(2000)[:, 0] < 2).mean() < high


@pytest.mark.slow
def test_real_items_pull_a_student_from_its_teachers_faults(rng):
    """The teacher has hardly learned, so its score leads away from the data."""
    signals = np.sign(np.sin(np.arange(16) / 2 + rng.uniform(0, 7, (400, 1))))
    teacher = undiffuse.train(signals, channel_axis="none", iterations=10, width=16)

    def distance(weight):
        with patch("undiffuse.recipes.vsd.MATCHED", weight):
            fast = undiffuse.distill(teacher, signals, iterations=60, steps=1, learning_rate=2e-3)
        return frechet_distance(torch.tensor(fast.sample(400)), torch.tensor(signals))

    assert distance(vsd.MATCHED) < 0.8 * distance(0)


@pytest.mark.slow
def test_guidance_is_distilled_in(rng):
    labels = rng.integers(0, 2, 4000)
    teacher = undiffuse.train(rng.normal(labels)[:, None], labels=labels, iterations=300, width=32)
    fast = undiffuse.distill(teacher, method="kd", guidance=4, iterations=300, batch_size=128)
    guided = teacher.sample(2000, label=1, guidance=4, solver="deis").mean()
    assert guided > 1.8 and fast.sample(2000, label=1).mean() == pytest.approx(guided, abs=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_a_student_starts_as_its_teacher_and_survives_saving(pictures, method, tmp_path):
    items, teacher = pictures
    given = {"labels": np.arange(40) % 2, "method": method, "learning_rate": 1e-9}
    made = undiffuse.distill(teacher, items, tmp_path, **given, **QUICK)
    theirs = teacher.denoiser.network.state_dict()
    ours = {k: v for k, v in made.denoiser.network.state_dict().items() if k in theirs}
    torch.testing.assert_close(ours, theirs)
    np.testing.assert_array_equal(undiffuse.load(tmp_path).sample(3), made.sample(3))
    assert Image.open(next((tmp_path / "previews").iterdir())).mode == "RGB"


@pytest.mark.slow
@pytest.mark.parametrize("objective", ["consistency", "continuous", "meanflow"])
def test_train_makes_a_generator_without_a_teacher(command, objective):
    line = f"train moons -o m --objective {objective} --iterations 24 --width 16 --json"
    about = json.loads(command(line)[1])
    assert (about["student"]["method"], about["sampler"]["steps"]) == (objective, 1)
    assert about["training"]["distance"] > 0 and command("sample m --steps 3 -o x.npy")[0] == 0


def test_a_student_that_is_no_better_than_its_teachers_solver_is_reported(blobs):
    asked = Distilling(method="consistency", iterations=1, batch_size=8)
    run = distillation(undiffuse.load(blobs), None, None, asked)
    torch.nn.init.constant_(run.task.denoiser.network.leave.bias, 9.0)
    with pytest.warns(UserWarning, match="At `steps=2` the student is no better than its teacher"):
        run.complete()


@pytest.mark.slow
@pytest.mark.usefixtures("full_validation")
def test_the_best_student_is_kept_when_a_run_goes_wrong(blobs):
    run = distillation(undiffuse.load(blobs), None, None, Distilling(iterations=48, batch_size=64))
    for step in run:
        if step.iteration == 30:
            torch.nn.init.constant_(run.task.denoiser.network.leave.bias, 3.0)
    model = run.finish()
    assert model.config.training["kept_iteration"] < 30
    assert run.task.monitor(model)["distance"] < run.state.history[-1]["distance"] / 1.5


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("likelihood {} x.npy", "A likelihood needs a score"),
        ("denoise {} x.npy -o y.npy --noise-std 1", "needs a score"),
        ("fill {} x.npy -o y.npy", "needs a score"),
        ("interpolate {} x.npy -o y.npy", "needs a score"),
        ("verify {} x.npy", "needs a score"),
        ("calibrate {} --steps 2 -o y", "needs a score"),
        ("distill {} -o y", "needs a score"),
        ("sample {} -o y.npy --steps 3", "trained for --steps 1 or 2, not 3"),
        ("sample {} -o y.npy --solver ddim", "--solver does not apply"),
        ("sample {} -o y.npy --gamma 0.5", "--gamma does not apply"),
        ("sample {} -o y.npy --guidance 2", "distilled in"),
        ("sample {1} -o y.npy --gamma 0.5", "--gamma is for a student"),
        ("export {1} -o y.onnx", "distill first"),
        ("distill {1} -o y --method kd --steps 2", "takes one step"),
        ("distill {1} -o y --method magic", "Unknown method"),
    ],
)
def test_what_a_student_cannot_do_gets_a_message(command, student, blobs, line, words):
    np.save("x.npy", np.ones((4, 2)))
    status, _, errors = command(line.replace("{}", "{0}").format(student, blobs))
    assert status == 2 and words in errors


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:At `steps")
def test_a_student_on_ddpms_schedule_is_exported(rng, tmp_path):
    teacher = undiffuse.train(rng.normal(size=(50, 2)), objective="ddpm", iterations=20, width=16)
    model, noise = undiffuse.distill(teacher, **QUICK), rng.standard_normal((5, 2), np.float32)
    model.export(tmp_path / "x.onnx", steps=1)
    (theirs,) = onnxruntime.InferenceSession(tmp_path / "x.onnx").run(None, {"noise": noise})
    np.testing.assert_allclose(theirs, model.sample(noise=noise, steps=1), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("case", "steps"), [("vectors", 2), ("pictures", 1)])
def test_onnx_runtime_gives_what_pytorch_does(case, steps, student, pictures, tmp_path):
    if case == "vectors":
        model = undiffuse.load(student, device="cpu")
    else:
        model = undiffuse.distill(pictures[1], method="ctm", **QUICK)
    names = model.export(tmp_path / "x.onnx", steps=steps)
    z, _, draws, _ = Generation(model, Sampling()).start(range(5))
    inputs = {
        "noise": z.movedim(1, -1).cpu().numpy(),
        "fresh": draws.normal(z).movedim(1, -1)[:, None].cpu().numpy(),
        "label": np.ones(5, np.int64),
    }
    assert list(names) == [name for name in inputs if name != "fresh" or case == "vectors"]
    session = onnxruntime.InferenceSession(tmp_path / "x.onnx")
    (theirs,) = session.run(None, {name: inputs[name] for name in names})
    ours = model.sample(5, steps=steps, label=list(model.config.classes)[1])
    assert theirs.dtype == ours.dtype
    np.testing.assert_allclose(theirs.astype(float), ours, atol=1 if case == "pictures" else 1e-3)
