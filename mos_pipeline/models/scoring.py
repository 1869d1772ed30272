"""Scoring videos that have no label: measuring what a model needs, as it was in training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mos_pipeline.base.errors import Refusal, some
from mos_pipeline.base.parallel import log, with_progress
from mos_pipeline.base.statistics import Floats
from mos_pipeline.catalog.feature_names import output_name
from mos_pipeline.catalog.names import is_clip_file
from mos_pipeline.features.merging import Chunk
from mos_pipeline.features.originals import originals_of
from mos_pipeline.features.provenance import LIBVMAF_FEATURE, MeasuredWith
from mos_pipeline.manifest import ModelFile
from mos_pipeline.models.card import NO_BETTER
from mos_pipeline.models.loading import LoadedModel, load_model
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.video import no_reference, vmaf
from mos_pipeline.video.decoding import Raw, Video, VideoError
from mos_pipeline.video.libvmaf import MODELS, VmafSettings

_OVERSHOOT = 10  # points by which a sound model may leave 0-100

Features = dict[str, Floats | float]  # a value for each frame, or one for the whole clip


def score_videos(
    model: str | Path | ModelFile,
    videos: str | Path | Sequence[str | Path],
    reference: str | Path | None = None,
    *,
    raw: Raw | None = None,
) -> list[float | VideoError]:
    """Measure videos on all cores, with no cache, and predict their quality.

    Args:
        model: An ONNX file with its JSON beside it, or a `ModelFile` that says how to feed one.
        videos: The file or files to score.
        reference: The original of all the videos, or a folder of originals. There, a video's is
            the one with the longest stem that begins its name, or else the one that other words
            of its name, or its folders, name. A no-reference model needs none.
        raw: The geometry of every .yuv file, as in `Raw(1920, 1080, "yuv420p")`.

    Returns:
        For each video in order, its score, or an error whose `cause` says why it has none.

    Raises:
        Refusal: If no video could be scored, because of the model or the `reference`.
    """
    loaded = _load(model if isinstance(model, ModelFile) else ModelFile(model=str(model)))
    record = loaded.sidecar.card.measured_with if loaded.sidecar.card else MeasuredWith()
    names = [output_name(column).lower() for column in loaded.columns]
    compared = tuple(filter(LIBVMAF_FEATURE.fullmatch, dict.fromkeys(names)))
    known = {*compared, *(no_reference.COLUMNS if record.backbone else ())}
    if others := [own for own in loaded.columns if output_name(own).lower() not in known]:
        raise Refusal(
            f"{loaded.name} needs {some(others, 12)}, which cannot be measured from a video here: "
            "such features come from the labels or from joined files. Train a model whose "
            "features leave them out."
        )
    today = MeasuredWith(vmaf_method=vmaf.METHOD, backbone_method=no_reference.METHOD)
    loaded.require_measured_as_trained(today)
    if loaded.sidecar.card and not loaded.sidecar.card.beats_baseline:
        log.warning(NO_BETTER)

    paths = [videos] if isinstance(videos, str | Path) else videos
    clips = [Video(Path(path), raw) for path in paths]
    found = _compare(clips, reference, compared, record) if compared else [{} for _ in clips]
    if record.backbone and set(names).difference(compared):
        from mos_pipeline.video.no_reference.analysis import measure_videos

        left_out = loaded.sidecar.card.features_left_out if loaded.sidecar.card else {}
        if left_out.get("nr_motion") == "constant" and not all(c.is_picture for c in clips):
            log.warning("The model learned from still pictures, so it is only a guide to videos.")
        results = measure_videos(clips, record.backbone, record.backbone_path)
        for index, own in with_progress(results, "Videos measured", total=len(clips)):
            if not isinstance(before := found[index], VideoError):
                found[index] = own if isinstance(own, VideoError) else before | own
    return [
        each if isinstance(each, VideoError) else _predict(loaded, names, each) for each in found
    ]


def _load(stated: ModelFile) -> LoadedModel:
    """With no labels to try both ways on, it must be plain whether the model scales its input."""
    inputs = Inputs(Path())
    [file, *_] = inputs.require([stated.model], "Give the path of the model's ONNX file.")
    if not (stated.features or file.local().with_suffix(".json").exists()):
        raise Refusal(f"{file.name} has no JSON beside it. Give it `features: [adm2, ...]`.")
    model = load_model(stated, inputs)
    means = np.array([mean for mean, _ in model.sidecar.scaling.values()], "<f4")
    if stated.standardize is None and means.tobytes() not in file.local().read_bytes():
        raise Refusal(
            f"{model.sidecar.name} gives the features' mean and std, which {model.name} does not "
            "seem to hold. Give it `standardize: true` to apply them, or false if it does so."
        )
    return model


def _compare(
    clips: Sequence[Video],
    reference: str | Path | None,
    names: tuple[str, ...],
    record: MeasuredWith,
) -> list[Features | VideoError]:
    """libvmaf's features of each video. If all training pairs had one size, it is used here."""
    if reference is None or not (place := Path(reference)).exists():
        raise Refusal(
            f"The model needs {some(names)}, which compare a video with its original"
            f"{f', but {reference} does not exist' if reference else ''}. Give that file, or a "
            "folder of them, with --reference."
        )
    if size := record.size or (record.vmaf_sizes[0] if len(record.vmaf_sizes) == 1 else None):
        log.info("Comparing at %s, as in training.", size)
    originals = sorted(
        path for path in place.rglob("*") if is_clip_file(path.name) and path.is_file()
    )
    chosen = [_original(clip.path, place, originals) if place.is_dir() else place for clip in clips]
    found: list[Features | VideoError] = [{} if isinstance(each, Path) else each for each in chosen]
    pairs = {
        index: vmaf.Pair(clip, Video(original, clip.raw))
        for index, (clip, original) in enumerate(zip(clips, chosen, strict=True))
        if isinstance(original, Path)
    }
    settings, indices = VmafSettings(record.vmaf_model or MODELS[0], size, names), list(pairs)
    results = vmaf.measure_all(list(pairs.values()), settings)
    for at, result in with_progress(results, "Videos compared", total=len(pairs)):
        if isinstance(result, VideoError):
            said = f" Its reference was {chosen[indices[at]]}." * place.is_dir()
            found[indices[at]] = VideoError(result.cause + said)
        elif why := record.mismatch(MeasuredWith(vmaf_sizes=[result.size]), names):
            remedy = "Train the model with a `size` under `measure`."
            found[indices[at]] = VideoError(f"It is unlike the training clips: {why}. {remedy}")
        else:
            found[indices[at]] = {name: result.frames[name].to_numpy() for name in names}
    return found


def _original(video: Path, folder: Path, files: Sequence[Path]) -> Path | VideoError:
    if not video.is_file():
        return VideoError("No such file. Name each video, as in new/*.mp4.")
    if len(found := originals_of(video, folder, files)) == 1:
        return found[0]
    return VideoError(
        f"Its reference could be any of {some(map(str, found))}. Give one with --reference, or a "
        "folder that has only the originals."
        if found
        else f"No other video in {folder} is named as its original. Give it with --reference."
    )


def _predict(model: LoadedModel, names: Sequence[str], features: Features) -> float | VideoError:
    """A model that was trained on clips gets the features' means; any other, each frame."""
    values = np.array(np.broadcast_arrays(*(np.atleast_1d(features[name]) for name in names)))
    if model.sidecar.card and model.sidecar.card.unit == "clips":
        frames = np.arange(values.shape[1])
        values = Chunk(np.zeros_like(frames), frames, values).means()[1]
    score = float(model.predict(model.prepare(values.T.astype(model.dtype))).mean(dtype=float))
    if abs(score - 50) > 50 + _OVERSHOOT:
        log.warning("%.1f is far outside 0-100. Check `standardize` and `features`.", score)
    failure = VideoError(f"{model.name} gives {score} for its features. Use another model.")
    return score if np.isfinite(score) else failure
