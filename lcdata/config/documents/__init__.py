"""JSON documents: reading hand-written files, and encoding and decoding values of any size."""

from lcdata.config.documents.codec import MAX_DEPTH as MAX_DEPTH
from lcdata.config.documents.codec import TooLargeError as TooLargeError
from lcdata.config.documents.codec import check_depth as check_depth
from lcdata.config.documents.codec import decode_json as decode_json
from lcdata.config.documents.codec import encode_json as encode_json
from lcdata.config.documents.codec import is_large as is_large
from lcdata.config.documents.codec import parse_fenced_json as parse_fenced_json
from lcdata.config.documents.reading import MAX_FILE_BYTES as MAX_FILE_BYTES
from lcdata.config.documents.reading import Place as Place
from lcdata.config.documents.reading import Problem as Problem
from lcdata.config.documents.reading import read_json as read_json
from lcdata.config.documents.reading import read_request as read_request
from lcdata.config.documents.reading import read_struct as read_struct
from lcdata.config.documents.reading import syntax_hint as syntax_hint
