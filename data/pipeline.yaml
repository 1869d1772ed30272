# The sample. Its labels, votes and comparisons are synthetic: never use them as quality data.
# Its features are real libvmaf measurements, and the model was trained on them.
corpora:
  konvid-1k: {path: sample/konvid-1k.jsonl, citation: synthetic}
  konvid-150k: {path: sample/konvid-150k.jsonl, citation: synthetic}
  lsvq: {path: sample/lsvq.jsonl, exclude: sample/broken_clips.txt, citation: synthetic}
  youtube-ugc: {path: sample/youtube-ugc.jsonl, citation: synthetic}
  waterloo-ivc-4k: {path: sample/waterloo-ivc-4k.jsonl, citation: synthetic}
  netflix-public: {path: sample/netflix-public.jsonl, citation: synthetic}
  panel: {path: sample/votes.csv, kind: votes, method: p910, scale: {min: 1, max: 5}, citation: synthetic}
  duels: {path: sample/pairs.csv, kind: pairs, anchors: sample/anchors.csv, citation: synthetic}
  studio:
    path: sample/studio.csv
    scale: {min: 1, max: 5}
    clips: sample/videos/encodes
    references: sample/videos/sources
    citation: synthetic
splits: {val: 0.1, test: 0.2, seed: 4}
models:
  nano: {features: [adm2, vif_scale2, vif_scale3, motion2]}
evaluations:
  metrics: {predictors: [vmaf, psnr, nano]}
studies:
  nano: {model: nano}
  regressor:
    model: sample/regressor.onnx
    table: sample/frames.parquet
    groups: {vif: [vif_scale0, vif_scale1, vif_scale2, vif_scale3]}
exports: [huggingface, dover]
