"""Each usage error gets one line, before anything compiles or is written."""

import jax
import pytest

from temporal_jax.cli.main import main
from tests.helpers.commands import ROOT

MODEL = ROOT / "tests/formats/3/finetuned"
PRETRAIN = "pretrain --config=cep_small --workdir=run --data=videos"
SHAPES = "pretrain --config=mixed_shapes --workdir=run"
SWEEP = "sweep --config=mixed_shapes --workdir=run"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{PRETRAIN} --data=absent", "'absent' does not exist"),
        (f"{PRETRAIN} --data=empty", "no videos in 'empty'"),
        (f"{PRETRAIN} --data=videos/a.mp4", "which is unreadable"),
        (f"{PRETRAIN} --data=broken.py", "is not a video, a directory or a list"),
        (f"{PRETRAIN} --data=videos/one", "one training video"),
        ("pretrain --config=cep_small --workdir=run", "(--data)"),
        ("pretrain --config=cep_small", "--workdir"),
        (f"{PRETRAIN} --workdir=videos/a.mp4", "is a file"),
        (f"{PRETRAIN} --workdir=foreign", "not a temporal-jax run"),
        (f"{PRETRAIN} --config=cep_smal", "Unknown preset 'cep_smal'. Use auto, "),
        (f"{PRETRAIN} --config=absent.py", "does not exist"),
        (f"{PRETRAIN} --config=broken.py", "ZeroDivisionError"),
        (f"{PRETRAIN} --config=extra.py", "Unknown config key 'clip.frame'"),
        (f"{PRETRAIN} --config.train.step=3", "Did you mean 'train.steps'?"),
        (f"{PRETRAIN} --config.batch_size=4", "Did you mean 'train.batch_size'?"),
        (f"{PRETRAIN} --config.train.steps", "Write --config.KEY=VALUE"),
        (f"{PRETRAIN} --config.train.steps 5", "Write --config.KEY=VALUE"),
        (f"{PRETRAIN} --train.steps=5", "Unknown argument '--train.steps=5'"),
        (
            f"{PRETRAIN} --config.train.steps=many",
            "train.steps='many': Input should be a valid int",
        ),
        (f"{PRETRAIN} --config.train.steps=0", "greater than or equal to 1"),
        (f"{PRETRAIN} --config.clip.size=-4", "clip.size='-4'"),
        (f"{PRETRAIN} --config.cep.noise_scale=inf", "finite"),
        (f"{PRETRAIN} --config.cep.bank=big", "'none', 'static' or 'dynamic'"),
        (
            f"{PRETRAIN} --config.cep.bank=static --config.cep.bank_size=2",
            "exceeds cep.bank_size=2",
        ),
        (f"{PRETRAIN} --config.encoder.name=vit", "Use one of resnet18"),
        (f"{PRETRAIN} --config.train.batch_size=6", "4 devices. Use a multiple of 4"),
        (f"{SHAPES} --config.mixed.invariant_units=121", "121 (P) exceeds encoder.units=120 (N)"),
        (f"{SHAPES} --config.mixed.rho=0", "mixed.rho='0': Input should be greater than 0"),
        (f"{SHAPES} --config.mixed.rho=1", "mixed.rho='1': Input should be less than 1"),
        (f"{SHAPES} --config.clip.frames=1", "at least 2 frames"),
        (f"{SHAPES} --config.clip.size=400", "too large"),
        (f"{SHAPES} --config=mixed_coil20", "needs COIL-20's images"),
        (f"{SHAPES} --config=mixed_coil20 --data=videos", "no images named like obj1__0.png"),
        (f"{SHAPES} --config=mixed", "(--data)"),
        (f"{SWEEP} --grid=mixed.alpha", "Write --grid=KEY=A,B"),
        (f"{SWEEP} --grid=alpha=1,2", "Did you mean 'mixed.alpha'?"),
        (f"{SWEEP} --grid=mixed.rho=0.1,2", "mixed.rho='2'"),
        (f"{SWEEP} --seeds=0 --config.seed=1", "both an override and a grid"),
        (f"{SWEEP} --workdir=videos/a.mp4", "is a file"),
        (f"{SWEEP} --config=mixed_coil20 --data=empty", "no images"),
        (f"{SWEEP} --config=cep_small", "(--data)"),
        (f"{PRETRAIN} --splits=absent", "(--splits)"),
        (f"{PRETRAIN} --splits=empty", "no lists of splits"),
        (f"{PRETRAIN} --data=list.txt", "None of the 1 videos in 'list.txt' exists"),
        (f"{PRETRAIN} --splits=list.txt", "is listed in 'list.txt'"),
        ("inspect absent", "'absent' does not exist"),
        ("inspect videos --sheet=videos/a.mp4", "ends in .png"),
        ("prepare videos --out=foreign", "not a temporal-jax store"),
        ("prepare videos --out=videos", "the directory of the videos"),
        ("prepare videos --out=store --job=2", "Write I/N"),
        ("prepare videos --out=store --job=2/2", "no job 2 of 2"),
        ("report absent", "'absent' does not exist"),
        ("report videos", "neither a run nor a sweep"),
        ("evaluate absent --data=videos", "'absent' does not exist"),
        ("evaluate empty --data=videos", "has no checkpoint"),
        ("evaluate empty --data=videos --config.seed=1", "cannot change in a trained model"),
        ("embed MODEL absent.mp4 --out=e.npz", "'absent.mp4' does not exist"),
        ("embed MODEL videos --out=videos/a.mp4", "ends in .npz"),
        ("embed MODEL videos --out=e.npz --hop=1", "(--window)"),
        ("export empty --out=model.onnx --format=safetensors", "ends in .safetensors"),
        ("export empty --out=videos/a.mp4", "Set out to a directory"),
        ("export empty --out=model --format=pickle", "Use safetensors or onnx"),
        ("export empty --out=model", "has no checkpoint"),
        ("predict MODEL absent.mp4", "'absent.mp4' does not exist"),
        ("predict MODEL videos absent", "'absent' does not exist"),
        ("predict absent videos", "'absent' does not exist"),
        ("embed absent videos --out=e.npz", "'absent' does not exist"),
        ("embed MODEL videos absent --out=new/e.npz", "'absent' does not exist"),
        ("embed MODEL empty --out=e.npz", "no videos in 'empty'"),
        ("report MODEL --out=videos/a.mp4", "ends in .html"),
        ("report MODEL --data=absent --out=r.html", "(--data)"),
        ("presets --plugin=absent.py", "(--plugin)"),
        ("presets --plugin=broken.py", "ZeroDivisionError"),
        (f"{SWEEP} --jobs=-1", "(--jobs)"),
        ("dry-run --config=cep_small --devices=0", "(--devices)"),
        ("predict empty videos --top=0", "--top=0"),
        ("finetune --workdir=run", "--data"),
        ("finetune --workdir=run --data=videos", "needs labels"),
        ("finetune absent --workdir=run --data=videos", "'absent' does not exist"),
        ("finetune empty --workdir=empty --data=videos", "workdir is the pretrained run"),
        ("finetune --workdir=run --data=videos --config=cep", "no finetune section"),
        (f"{PRETRAIN} --config=finetune_small", "Use `finetune`"),
        (f"{SWEEP} --config=finetune_small", "Use `finetune`"),
        (
            f"{PRETRAIN} --config.cep.preserve_time=true",
            "preserve_time needs several output frames",
        ),
        (f"{PRETRAIN} --config=prp_small --config.prp.target_size=20", "multiple of 16"),
        ("demo --data=absent", "'absent' does not exist"),
        ("presets absent", "Unknown preset"),
        ("", "COMMAND"),
    ],
)
def test_usage_error_prints_one_line(command, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for directory in ("empty", "videos/one", "foreign/checkpoints"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("a.mp4", "one/b.mp4"):
        (tmp_path / "videos" / name).touch()
    (tmp_path / "list.txt").write_text("elsewhere.mp4 1")
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "extra.py").write_text(
        "from temporal_jax_configs import cep_small\n"
        "def get_config():\n"
        "    config = cep_small.get_config().unlock()\n"
        "    config.clip.frame = 4\n"
        "    return config\n"
    )
    before, compiled = set(tmp_path.rglob("*")), []

    def record_compilation(event, duration, **_):
        compiled.extend([event] if "backend_compile" in event else [])

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        assert main([str(MODEL) if word == "MODEL" else word for word in command.split()]) == 1
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and message in err
    assert not compiled and set(tmp_path.rglob("*")) == before
