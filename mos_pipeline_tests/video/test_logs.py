from mos_pipeline.video.ladder import Logged
from mos_pipeline.video.vmaf import _tabulated


def test_columns_keep_one_order_whichever_of_libvmafs_threads_logged_first():
    logs = (
        b"Frame,psnr_y,integer_adm2,vmaf,\n0,40,0.9,80,\n",
        b"Frame,integer_adm2,psnr_y,vmaf,\n0,0.9,40,80,\n",
    )
    one, other = (_tabulated(Logged(log=log, frame_count=1, fingerprint=None)) for log in logs)
    assert one.frames.equals(other.frames)
