"""Supported video and image formats, and the limits on frame size and video length."""

from vigat.errors import VideoError

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".divx", ".flv", ".f4v", ".wmv", ".asf"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".ogv", ".mxf", ".dv", ".y4m", ".gif"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".m1v", ".m2v", ".m2t", ".mod", ".tod", ".mjpeg", ".mjpg", ".dav"}
)
IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})
# Files and directories that operating systems and file servers create beside the user's data.
SYSTEM_FILE_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"}

# FFmpeg's demuxers for self-contained formats. Playlists are excluded, because they open other files and URLs.
ALLOWED_CONTAINERS = (
    "mov,matroska,avi,flv,asf,mpeg,mpegts,mpegvideo,h264,hevc,m4v,ogg,mxf,dv,yuv4mpegpipe,gif,mjpeg,dhav,ivf"
)

MAX_PIXELS = 8192 * 8192
MAX_HOURS = 24
MAX_FRAMES = 6_000_000


def make_corruption_error(path: str, cause: str) -> VideoError:
    return VideoError(f"{path} is truncated or damaged ({cause}). Download or copy it again.")


def check_frame_size(path: str, width: int, height: int) -> None:
    """Raise VideoError if a frame of `width` × `height` exceeds MAX_PIXELS."""
    if width * height > MAX_PIXELS:
        raise VideoError(
            f"{path} has a frame size of {width}×{height}, which exceeds the limit of {MAX_PIXELS:,} pixels. "
            "Scale it down."
        )


def check_video_length(path: str, frame_count: int, duration_seconds: float = 0) -> None:
    """Raise VideoError if `frame_count` exceeds MAX_FRAMES or `duration_seconds` exceeds MAX_HOURS."""
    if frame_count > MAX_FRAMES or duration_seconds > MAX_HOURS * 3600:
        raise VideoError(
            f"{path} exceeds the limit of {MAX_HOURS} hours or {MAX_FRAMES:,} frames. Split it into shorter files."
        )
