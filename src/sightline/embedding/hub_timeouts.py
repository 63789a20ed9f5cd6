"""Keeps the Hugging Face client's timeouts within the range that the operating system accepts."""

# poll() and epoll_wait() take a signed 32-bit count of milliseconds, which is about 24 days.
MAX_TIMEOUT_SECONDS = 24 * 60 * 60


def clamp_hub_timeouts() -> None:
    """Cap HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT. Call it before any download.

    The client reads both variables into `constants` on import, and they override its timeout
    arguments. A value too large for the system call raises OverflowError on connect.
    """
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_TIMEOUT_SECONDS)
