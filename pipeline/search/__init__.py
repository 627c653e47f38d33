"""Search over a directory of videos: the index, the ranking, and a contact sheet of the hits.

The unit of search is a moment: a whole short video, or the time around one grid point of a long video.
"""
