"""The stored samples. A directory's name is the run format of the release that wrote it."""

import shutil
from pathlib import Path

DIRECTORY = Path(__file__).parent
# The samples that were trained on these videos store their path as /sample/videos.
VIDEOS = DIRECTORY / "2/resumable/videos"
RESUMABLE_SAMPLES = {2: DIRECTORY / "2/resumable", 3: DIRECTORY / "3"}
# A run of two steps, and the losses of release 0.5.0 when it resumes that run until step 5.
CEP_PAPER_SAMPLE = DIRECTORY / "4/cep_paper"

CLIP = {"clip.frames": 2, "clip.size": 16}
_TRAIN = {"train.batch_size": 4, "train.validate_every": 0, "train.collapse_ratio": 0}
FINE_TUNING = CLIP | _TRAIN | {"encoder.width": 0.0625}
PRETRAINING = FINE_TUNING | {"cep.embedding_size": 8, "cep.hidden_size": 8}
CEP_PAPER = PRETRAINING | {
    "encoder.name": "resnet_narrow",
    "cep.bank": "none",
    "cep.batch_negatives": True,
    "cep.target_lag": 3,
    "train.log_every": 1,
}
SWEEP = _TRAIN | {"clip.size": 8, "encoder.units": 8, "mixed.invariant_units": 4, "train.steps": 2}


def copy_sample(format_version, root):
    """Copies a resumable sample with its videos, and updates the path that its runs store."""
    return copy_with_videos(RESUMABLE_SAMPLES[format_version], root)


def copy_with_videos(source, root):
    shutil.copytree(source, root)
    shutil.copytree(VIDEOS, root / "videos", dirs_exist_ok=True)
    for file in root.glob("**/record/metadata"):
        file.write_text(file.read_text().replace('"/sample/', f'"{root}/'))
    return root
