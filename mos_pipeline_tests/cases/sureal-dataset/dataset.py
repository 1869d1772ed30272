dataset_name = "synthetic"
ref_dir = "/videos/ref"
dis_dir = "/videos/dis"

ref_videos = [{"content_id": 0, "content_name": "park", "path": ref_dir + "/park.yuv"}]
dis_videos = [
    {"asset_id": 0, "content_id": 0, "os": [5, 4, 3], "path": dis_dir + "/park_a.yuv"},
    {"asset_id": 1, "content_id": 0, "os": [2, 2, 2], "path": dis_dir + "/park_b.yuv"},
]
