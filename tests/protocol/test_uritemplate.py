import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tercet.protocol.uritemplate import UnsafeValue, UriTemplate


@pytest.mark.parametrize(
    ("template", "uri", "values"),
    [
        ("orders://{id}", "orders://42", {"id": "42"}),
        ("orders://{id}", "orders://caf%C3%A9%20x", {"id": "café x"}),
        ("orders://{id}", "orders://a%2Fb", {"id": "a/b"}),
        ("orders://{id}", "orders://%252e%252e", {"id": "%2e%2e"}),
        ("diff://{range}", "diff://1.0..2.0", {"range": "1.0..2.0"}),
        ("d://{name}.json", "d://a.json.json", {"name": "a.json"}),
        ("d://{name}{.ext}", "d://a.tar.gz", {"name": "a.tar", "ext": "gz"}),
        ("f:///{+path}", "f:///a/b/c.txt", {"path": "a/b/c.txt"}),
        ("f:///{+path}", "f:///", {"path": ""}),
        ("g://{repo}/{+path}/raw", "g://r/a/raw/b/raw", {"repo": "r", "path": "a/raw/b"}),
        ("g://{+path}@{rev}", "g://a@b/c@main", {"path": "a@b/c", "rev": "main"}),
        ("m://x{/a,b}{;c}", "m://x/1/2;c=3", {"a": "1", "b": "2", "c": "3"}),
        ("m://{x,y}{#part}", "m://1,2#a/b", {"x": "1", "y": "2", "part": "a/b"}),
        ("s://all{?q,limit}", "s://all", {}),
        ("s://all{?q,limit}", "s://all?limit=5&q=a+b%26", {"q": "a+b&", "limit": "5"}),
        ("s://all{?q}{&limit}", "s://all?q=", {"q": ""}),
        ("s://all?q={q}{&limit}", "s://all?q=x&limit=5", {"q": "x", "limit": "5"}),
        ("f:///{+path}{?rev}", "f:///a/b?rev=2", {"path": "a/b", "rev": "2"}),
    ],
)
def test_a_uri_gives_its_values_decoded_once(template, uri, values):
    assert UriTemplate(template).match(uri) == values


@pytest.mark.parametrize(
    ("template", "uri"),
    [
        ("orders://{id}", "orders://"),
        ("orders://{id}", "orders://1/lines"),
        ("orders://{id}", "orders://1?x=2"),
        ("orders://{id}", "orders://%ff"),
        ("orders://{id}", "users://1"),
        ("x://a{+b}a", "x://a"),
        ("s://all{?status}", "s://all?staus=open"),
        ("s://all{?status}", "s://all?status=open&status=closed"),
        ("s://{team}{?status}", "s://mine?team=theirs"),
    ],
)
def test_a_uri_of_another_shape_does_not_match(template, uri):
    assert UriTemplate(template).match(uri) is None


@pytest.mark.parametrize("template", ["f://x/{v}", "f://x/{+v}", "f://x/{?v}"])
@pytest.mark.parametrize(
    "value",
    ["..", "..%2Fa", "%2e%2E", "a%2F..%2F..", "..%5Ca", "%2Fetc", "%5C%5Chost", "C:%5Ca", "a%00"],
)
def test_a_value_that_climbs_out_is_refused(template, value):
    uri = f"f://x/?v={value}" if "?" in template else f"f://x/{value}"
    with pytest.raises(UnsafeValue, match='"v"'):
        UriTemplate(template).match(uri)


@pytest.mark.parametrize(
    ("template", "advice"),
    [
        ("x://{a", "brace"),
        ("x://a}", "brace"),
        ("x://{}", "not a variable name"),
        ("x://{user-id}", "not a variable name"),
        ("x://{path*}", "{+path}"),
        ("x://{path:path}", "{+path}"),
        ("x://{a}/{a}", "twice"),
        ("x://{a}{b}", "between them"),
        ("x://{+a}/{+b}", "both"),
        ("x://a{?q}/more", "last"),
        ("x://a{?q}{b}", "last"),
        ("x://a?b=1{?q}", "one expression"),
        ("x://a{&q}", "one expression"),
    ],
)
def test_a_template_that_cannot_be_matched_is_refused_with_the_fix(template, advice):
    with pytest.raises(ValueError, match=re.escape(advice)) as refusal:
        UriTemplate(template)
    assert template in str(refusal.value)


def test_a_template_describes_its_variables():
    template = UriTemplate("docs://site/{project}/{+path}{?version,lang}")
    assert template.names == ("project", "path", "version", "lang")
    assert template.optional == {"version", "lang"}
    assert template.prefix == "docs://site/"


def test_expansion_follows_the_rfc_and_names_a_missing_value():
    template = UriTemplate("x://{a}/{+b}{?c,d}")
    assert template.expand({"a": "1/2 3", "b": "p/q r", "d": 4}) == "x://1%2F2%203/p/q%20r?d=4"
    with pytest.raises(ValueError, match='no value for "b"'):
        template.expand({"a": 1})


texts = st.text(min_size=1) | st.text("ab/%2F.?#&=+ ,;", min_size=1)


@given(
    st.sampled_from(
        [
            "x://{a}",
            "x://{a}/of/{b}.json",
            "x://{a}/{+b}/raw/{c}",
            "x://h{/a,b}{;c}",
            "x://{a,b}{#c}",
            "x://{+a}{?b,c}",
        ]
    ),
    st.fixed_dictionaries({"a": texts, "b": texts, "c": texts}),
)
def test_expanded_values_are_matched_back(text, values):
    template = UriTemplate(text)
    values = {name: values[name] for name in template.names}
    assume(not any(re.search(r"\.\.|\0|^[/\\]|^.:", value, re.S) for value in values.values()))
    assert template.match(template.expand(values)) == values


@given(
    st.sampled_from(["{a}-{b}", "{a}-{b}/{c}x", "{a}-{+b}-{c}", "{a}/-{+b}x/{c}--{d}", "{+a}x{b}"]),
    st.lists(st.text("x-/", max_size=3), min_size=4, max_size=4),
)
def test_matching_finds_a_fit_whenever_backtracking_would(text, pieces):
    uri = text.replace("+", "").format(**dict(zip("abcd", pieces, strict=True)))
    fits = re.fullmatch(re.sub(r"\{\w\}", "[^/]+", re.sub(r"\{\+\w\}", ".*", text)), uri)
    template = UriTemplate(text)
    try:
        values = template.match(uri)
    except UnsafeValue:
        assert fits
    else:
        assert (values and template.expand(values)) == (uri if fits else None)


@pytest.mark.parametrize(
    ("template", "unit", "end"),
    [
        ("x://{a}-{b}-{c}-{d}!", "-", "/!"),
        ("x://{+a}.{b}.{c}/end", ".", "?/end"),
        ("x://{a}/{+b}/{c}/{d}.json", "a/", "/.json"),
        ("x://{?a,b}", "?a=1&", ""),
    ],
)
def test_a_hostile_uri_of_megabytes_is_turned_down(template, unit, end):
    # Anything worse than linear would take hours here, and meet the suite's timeout.
    assert UriTemplate(template).match("x://" + unit * 2_000_000 + end) is None


@pytest.mark.parametrize(
    ("query", "tags"),
    [("a,b%2Cc", '["a","b,c"]'), ("7", '["7"]'), ("", "[]"), ("%5B%22a%22,1%5D", '["a",1]')],
)
def test_a_list_is_split_before_it_is_decoded(query, tags):
    assert UriTemplate("x://a{?tags}", ["tags"]).match(f"x://a?tags={query}") == {"tags": tags}


@pytest.mark.parametrize("query", ["a,..%2Fb", '["..%2Fb"]'])
def test_no_member_of_a_list_may_climb_out(query):
    with pytest.raises(UnsafeValue):
        UriTemplate("x://a{?tags}", ["tags"]).match(f"x://a?tags={query}")


@pytest.mark.parametrize("uri", ["x://café/thé/é", "x://caf%C3%A9/th%C3%A9/%C3%A9"])
def test_literal_text_matches_as_written_and_percent_encoded(uri):
    template = UriTemplate("x://café/{variété}/é")
    assert uri.startswith(template.prefix)
    assert template.match(uri) == {"variété": "thé"}


@pytest.mark.parametrize("segments", [[], ["a"], ["a", "b c", "d,e", "[1]", "f/g"]])
def test_a_list_of_segments_is_read_back(segments):
    template = UriTemplate("x://shelf{/path*}{?sort}", ["path"])
    found = template.match(template.expand({"path": segments, "sort": "new"}))
    assert json.loads(found["path"]) == segments and found["sort"] == "new"


def test_a_list_of_segments_takes_whole_ones_that_stay_inside():
    template = UriTemplate("x://shelf{/path*}", ["path"])
    assert [template.match(f"x://shelf{rest}") for rest in ("s", "/a//b", "/a?b")] == [None] * 3
    for rest in ("/a/..", "/%2e%2e", "/%2Fetc"):
        with pytest.raises(UnsafeValue):
            template.match(f"x://shelf{rest}")
