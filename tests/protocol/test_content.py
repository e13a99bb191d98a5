from datetime import UTC, datetime

import msgspec
import pytest
from mcp_types import ContentBlock
from pydantic import TypeAdapter

from tercet.protocol.content import (
    Annotations,
    AssistantMessage,
    Audio,
    CallToolResult,
    Completion,
    EmbeddedResource,
    Icon,
    Image,
    ImageContent,
    Message,
    ResourceLink,
    TextContent,
    TextResourceContents,
    ToolAnnotations,
    UserMessage,
    to_block,
)
from tercet.protocol.errors import DefinitionError


def sent(value):
    return msgspec.to_builtins(to_block(value))


@pytest.mark.parametrize(
    "value",
    [
        "words",
        b"\x89P\xff\x00",
        Image(data=b"1"),
        Audio(data=b""),
        TextContent(type="text", text="x", annotations=Annotations(priority=1), meta={"a/b": 1}),
        ResourceLink("x://a", "a", mime_type="text/plain", icons=[Icon("data:,", "image/png")]),
        EmbeddedResource(TextResourceContents("x://a", "words", "text/plain")),
        {"type": "resource", "resource": {"uri": "x://a", "blob": "", "mimeType": "image/png"}},
        {
            "type": "text",
            "text": "x",
            "annotations": {"lastModified": "2025-01-31T09:30:00Z"},
            "_meta": {"a": 1},
        },
    ],
)
def test_the_official_types_read_each_block_and_write_the_same(value):
    theirs = TypeAdapter(ContentBlock).validate_python(sent(value))
    assert theirs.model_dump(mode="json", by_alias=True, exclude_none=True) == sent(value)


def test_bytes_travel_as_an_embedded_blob():
    assert sent(b"\x89P\xff\x00")["resource"]["blob"] == "iVD/AA=="


@pytest.mark.parametrize(
    ("kind", "file", "format", "mime_type"),
    [
        (Image, "photo.JPG", None, "image/jpeg"),
        (Image, "drawing.svg", None, "image/svg+xml"),
        (Image, "upload.tmp", "webp", "image/webp"),
        (Image, "upload.tmp", "image/gif", "image/gif"),
        (Audio, "song.mp3", None, "audio/mpeg"),
        (Audio, "recording", None, "audio/wav"),
    ],
)
def test_media_take_their_type_from_the_format_or_the_file(tmp_path, kind, file, format, mime_type):
    (tmp_path / file).write_bytes(b"abc")
    block = sent(kind(tmp_path / file, format=format))
    assert (block["data"], block["mimeType"]) == ("YWJj", mime_type)


@pytest.mark.parametrize("arguments", [(), ("a.png", b"1"), (b"\x89PNG",)])
def test_media_need_a_file_or_bytes(arguments):
    with pytest.raises(ValueError, match=r"Image\(data="):
        Image(*arguments)


def test_messages_know_their_role():
    messages = [UserMessage("a"), AssistantMessage("a"), Message("a", role="assistant")]
    assert [(message.role, message.content) for message in messages] == [
        ("user", "a"),
        ("assistant", "a"),
        ("assistant", "a"),
    ]


def test_an_arbitrary_object_is_not_content():
    with pytest.raises(TypeError, match="type object cannot be sent"):
        to_block(object())


def test_a_member_can_be_given_by_its_wire_name():
    assert ToolAnnotations(readOnlyHint=True) == ToolAnnotations(read_only_hint=True)
    result = CallToolResult([{"type": "text", "text": "a"}], isError=True, _meta={"a": 1})
    assert result == CallToolResult([TextContent("a")], is_error=True, meta={"a": 1})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: TextContent(None), "TextContent: text"),
        (lambda: ImageContent(b"aGk=", "image/png"), "ImageContent: data"),
        (lambda: Annotations(priority=5), "Annotations: priority"),
        (lambda: ToolAnnotations(readOnlyHint="yes"), "read_only_hint"),
        (lambda: ToolAnnotations(readonly=True), "readonly"),
        (lambda: Completion([1]), "Completion: values"),
        (lambda: EmbeddedResource("words"), "TextResourceContents"),
        (lambda: CallToolResult("words"), "list of blocks"),
        (lambda: to_block({"type": "audio"}), "data"),
        (lambda: to_block({"type": "video"}), "cannot be sent"),
    ],
)
def test_what_a_host_would_reject_cannot_be_made(make, words):
    with pytest.raises(TypeError, match=words):
        make()


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("2025-01-31T09:30:00.000Z", "2025-01-31T09:30:00.000Z"),
        ("2025-01-31 09:30+0100", "2025-01-31T09:30:00+01:00"),
        (datetime(2025, 1, 31, 9, 30, tzinfo=UTC), "2025-01-31T09:30:00+00:00"),
    ],
)
def test_a_time_of_change_is_sent_in_the_form_that_every_client_takes(given, sent):
    assert msgspec.to_builtins(Annotations(last_modified=given)) == {"lastModified": sent}


@pytest.mark.parametrize("given", ["2025-01-31T09:30:00", "2025-01-31", "today", datetime.now(), 1])
def test_a_time_of_change_without_an_offset_is_refused(given):
    with pytest.raises(DefinitionError, match="pass an aware datetime"):
        Annotations(last_modified=given)
    with pytest.raises(TypeError, match="pass an aware datetime"):
        TextContent("a", annotations={"lastModified": given})
