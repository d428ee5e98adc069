"""Turn what the user has into a listing of clips, without opening any media file."""

from mintood.extract.sources.listing import list_source
from mintood.extract.sources.rows import AUDIO_SUFFIXES, Listing, Row, sentence_id, span_id

__all__ = ["AUDIO_SUFFIXES", "Listing", "Row", "list_source", "sentence_id", "span_id"]
