"""Downloading models by name, and converting the writer once."""

import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub
from filelock import FileLock
from tqdm.auto import tqdm

from ax_elicit.errors import LLMError
from ax_elicit.state.records import digest

#: The commits that have been tested. Any other model is taken at its latest.
REVISIONS = {
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "facebook/bart-large-mnli": "d7645e127eaf1aefc7862fd59a17a5aa8558b8ce",
    "google/flan-t5-base": "7bcac572ce56db69c1ea7c8af255c5d7c9672fc2",
    "google/flan-t5-small": "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
}
_FILES = {
    "allow_patterns": ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"],
    "ignore_patterns": ["*/*"],
}


class _Silent(tqdm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["disable"] = True
        super().__init__(*args, **kwargs)


def download(name: str) -> Path:
    """The folder of a model. The hub's cache makes an interrupted download safe to repeat."""
    if Path(name).is_dir():
        return Path(name)
    revision = REVISIONS.get(name)
    snapshot = partial(huggingface_hub.snapshot_download, name, revision=revision, **_FILES)
    try:
        marks = huggingface_hub.cached_assets_path("ax-elicit")
        done = marks / f"{digest(name, revision)}.downloaded"
        if done.exists():  # an interrupted download leaves a snapshot that looks whole
            with suppress(OSError):
                return Path(snapshot(local_files_only=True))
        files = snapshot(dry_run=True, tqdm_class=_Silent)
        if size := sum(file.file_size for file in files if file.will_download):
            print(f"Downloading {name} ({size / 1e9:.1f} GB), once.", file=sys.stderr)
        folder = Path(snapshot())
    except Exception as error:
        raise LLMError(
            f"{name!r} is no folder and cannot be downloaded from huggingface.co: {error}"
        ) from error
    done.touch()
    return folder


def load_pretrained(name: str, loader: Any) -> Any:
    """A model or tokenizer, by way of one of transformers' auto classes."""
    from transformers.utils import logging

    folder = download(name)
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return loader.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise LLMError(f"Cannot load the model {name!r}: {error!s:.300}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def prepare_writer(name: str) -> Path:
    """The folder of a model in int4 ONNX form. It appears only when it is complete."""
    source = Path(name).resolve() if Path(name).is_dir() else None
    if source and (source / "genai_config.json").exists():
        return source
    stamp = source and [source, *sorted(f.stat().st_mtime_ns for f in source.iterdir())]
    key = digest(stamp or name, REVISIONS.get(name), version("onnxruntime-genai"))
    folder = huggingface_hub.cached_assets_path("ax-elicit") / f"{Path(name).name}-int4-{key}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            unfinished = Path(f"{folder}.unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            _convert(name, download(name), unfinished)
            unfinished.rename(folder)
    return folder


def _convert(name: str, source: Path, target: Path) -> None:
    """Run the builder in a process of its own, which gives its memory back."""
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    command += ["-i", str(source), "-o", str(target), "-c", str(target / "scratch")]
    command += ["--extra_options", "hf_token=false", "hf_remote=false", "prune_lm_head=true"]
    log = target / "conversion.log"
    print(f"Converting {name} to int4, once. This takes a minute or two.", file=sys.stderr)
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as builder,
        tqdm(desc="Converting", bar_format="{desc}: {elapsed}", disable=None, leave=False) as bar,
    ):
        try:
            while builder.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    builder.wait(1)
                bar.update()
        finally:
            builder.kill()
    if builder.returncode:
        cause = "it was killed, probably for lack of memory" if builder.returncode < 0 else ""
        raise LLMError(
            f"Cannot convert {name!r} for local use: {cause or log.read_text()[-400:].strip()}"
        )
