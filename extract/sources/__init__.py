"""Turn what the user has into a listing of clips, without opening any media file."""

from mintood.extract.sources.listing import list_source
from mintood.extract.sources.rows import AUDIO_SUFFIXES, Listing, Row, span_id

__all__ = ["AUDIO_SUFFIXES", "Listing", "Row", "list_source", "span_id"]
