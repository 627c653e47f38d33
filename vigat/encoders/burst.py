"""The burst from which optical flow is computed. This module does not import OpenCV, which only decoders need."""

from vigat.video.requests import Burst

FLOW_SIDE = 112  # in pixels, of the images on which flow is computed
BURST_GAP_SECONDS = 1 / 15  # speeds are in pixels of FLOW_SIDE per this interval, at any frame rate
# Decoded at twice the size, so that downscaling in float gives a dark video more than its few grey levels.
BURST = Burst(2 * FLOW_SIDE, BURST_GAP_SECONDS, "vigat.encoders.motion:describe_burst")
