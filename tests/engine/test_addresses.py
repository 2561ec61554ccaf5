"""These tests show which destinations are read from recipient lists and from free text, and which are not."""

import pytest

from tests.support import call, report_of
from tracepolicy.scan.destinations import destinations, in_text

PAT, SAM = "pat@example.com", "sam@other.test"


@pytest.mark.parametrize("declared", [None, {"to": "email"}])
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (f"{PAT}; {SAM}", [PAT, SAM]),
        (f"{PAT} {SAM},", [PAT, SAM]),
        (f"{PAT}、{SAM}", [PAT, SAM]),
        (f'["{PAT}", "Sam <{SAM}>"]', [PAT, SAM]),
        (f"['{PAT}', 'Sam <{SAM}>']", [PAT, SAM]),
        ({PAT: "Pat", SAM: "Sam"}, [PAT, SAM]),
        (f'Lee, Pat <{PAT}>; "Roy, Sam" <{SAM}>', [PAT, SAM]),
        (f"Pat O'Lee (Sales, EU) <{PAT}>", [PAT]),
        (f"{PAT} (Pat Lee)", [PAT]),
        (f"Team: {PAT}, mailto:{SAM};", [PAT, SAM]),
        (f'"{PAT}" <{SAM}>', [SAM]),
        ([{"emailAddress": {"name": "Pat", "address": PAT}}, {"email": SAM}], [PAT, SAM]),
    ],
)
def test_each_recipient_is_read(written, expected, declared):
    assert list(destinations({"to": written}, declared)) == [("emails", each, True) for each in expected]


@pytest.mark.parametrize("written", ["Pat", {"name": "Pat"}, f"{SAM} <{PAT}>", f"{PAT} ({SAM})", f"Sam, {PAT}"])
def test_a_declared_recipient_that_is_no_address_is_unparsed(written):
    assert not all(each.parsed for each in destinations({"to": written}, {"to": "email"}))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({"to": f"Pat, {SAM}"}, [SAM]),
        ({"toRecipients": f"Pat and {SAM}"}, [SAM]),
        ({"people": f"Pat Lee <{PAT}>, {SAM}"}, [PAT, SAM]),
        ({"link": "//other.test/a"}, ["other.test"]),
        ({"imageUrl": "https://other.test/?q=two words"}, ["other.test"]),
        ({"body": "https://other.test/a is down"}, []),
        ({"body": f"Thanks,\nPat\n{PAT}"}, []),
        ({"body": f"If anything is unclear then please write to Sam <{SAM}>"}, []),
        ({"command": f"git commit --author Sam <{SAM}>"}, []),
        ({"to": "react@18.2.0, @here"}, []),
        ({"target": "//src/app:main"}, []),
    ],
)
def test_with_nothing_declared_prose_is_no_list_of_recipients(args, expected):
    assert [each.value for each in destinations(args, None)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("![a](//other.test/a.png) [b]( //b.test) [c](<//c.test>)", ["other.test", "b.test", "c.test"]),
        ("<img src=//a.test> <a href='//b.test'> url(//c.test)", ["a.test", "b.test", "c.test"]),
        ("[logo]: //a.test\nSee //b.test/page and src=//10.0.0.1", ["a.test", "b.test", "10.0.0.1"]),
        ("x = 1 //console.log(x)\n//TODO.later a//b.c/d label=//src/app", []),
        (f"資料を{SAM}と{PAT}に送ってください", [SAM, PAT]),
        (f"자료를 {SAM}로 보내세요", [SAM]),
        ("田中@例え.jp", ["田中@例え.jp"]),
        ("请访问www.other.test查看\uff0c或example.com。", ["www.other.test", "example.com"]),
        ("https://example.comを見て。https://other.test/a、https://b.test", ["example.com", "other.test", "b.test"]),
        ("https://example.com。次に", ["example.com"]),
        ("https://example.com。other.test/a", ["example.com.other.test"]),
        ("https://example.comを.other.test/a", ["example.xn--com-rg4b.other.test"]),
        ("https://example.comを@other.test/a", ["other.test"]),
        (f"_{SAM}_, __{PAT}__ and **{SAM}**", [SAM, PAT, SAM]),
        ("react@18.2.0 vue@3.x next@15.0.0-rc.1 actions/cache@v4.1 logo@2x.png", []),
        ("root@10.0.0.1 sam@163.com sam@1.2-other.test", ["root@10.0.0.1", "sam@163.com", "sam@1.2-other.test"]),
        ("https://example.com&nbsp;and &quot;https://b.test&quot;", ["example.com", "b.test"]),
        (r'{"link": "https:\/\/other.test\/a"}', ["other.test"]),
        (r"pat\_lee@example.com", ["pat_lee@example.com"]),
    ],
)
def test_free_text(text, expected):
    assert [each.value for each in in_text(text)] == expected


@pytest.mark.parametrize("amount", ["0.", "-", "1e", "1.5e-"])
def test_a_destination_counts_before_a_cut_inside_a_number(amount):
    policy = "tools: {pay: {destinations: {to: id}}}\nrules: [{id: r, allow_destinations: {ids: [ours]}}]"
    calls = (call("pay", f'{{"to":"{to}","amount":{amount}') for to in ("theirs", "ours"))
    found = report_of(policy, *calls).findings["verdict", "reason"].rows()
    assert found == [("violation", "unlisted"), ("unverifiable", "args_cut")]
