"""The inbox in a real browser."""

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from handrail import Caller
from handrail.inbox._demo import Shop
from handrail.inbox._local import LocalInbox
from tests.inbox.chromium import press, refresh, serving
from tests.inbox.helpers import PREFIX, refund, request_for
from tests.inbox.test_editing import AS_SENT, SENT, ship

pytestmark = pytest.mark.outside


@pytest.fixture
def where(tmp_path):
    return tmp_path / "journal.db"


def test_the_keyboard_alone_approves(page, base, box, journal):
    for order in ("A1", "A2"):
        request_for(box, refund, {"order": order})
    page.goto(base)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    page.get_by_label("Your reason").fill("Checked.")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".done")).to_contain_text("Approved")
    [decision] = journal.history()
    assert (decision.by, decision.reason, decision.args["order"]) == ("ana", "Checked.", "A2")


def test_the_queue_keeps_current_without_disturbing_anyone(page, base, box, journal):
    request_for(box, refund, {"order": "A1"})
    page.goto(base)
    page.get_by_role("searchbox").fill("half a wo")
    request_for(box, refund, {"order": "A2"})
    refresh(page)
    expect(page.locator("a.row")).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half a wo")
    assert page.title().startswith("(2)")

    page.locator("a.row").last.focus()
    journal.deny(journal.approvals()[0].id)
    refresh(page)
    expect(page.locator(".gone")).to_contain_text("A1")
    expect(page.locator("a.row").last).to_be_focused()
    page.keyboard.press("/")
    refresh(page)
    expect(page.locator("a.row")).to_have_count(1)


def test_a_page_tells_of_another_decision_and_keeps_the_draft(page, base, box, journal):
    page.goto(base + request_for(box, refund, {"order": "A1"}))
    page.get_by_label("Your reason").fill("Half a thought")
    page.get_by_role("link", name="Edit the arguments").click()
    expect(page.get_by_label("Your reason")).to_have_value("Half a thought")
    page.wait_for_load_state()
    journal.deny(journal.approvals()[0].id, by="bo")
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("Denied by bo")
    expect(page.get_by_label("Your reason")).to_have_value("Half a thought")


@pytest.mark.parametrize("has_script", [True, False])
def test_an_edit_changes_one_field_only(chromium, page, base, box, journal, has_script):
    if not has_script:
        page = chromium.new_page(java_script_enabled=False)
    page.goto(f"{base}{request_for(box, ship, SENT)}/edit")
    page.get_by_label("Boxes").fill("3")
    if not has_script:
        page.get_by_label("Boxes").press("Enter")
    expect(page.locator(".changes tbody")).to_have_text("Boxes 2 3", use_inner_text=True)
    assert not journal.history()
    press(page, "Approve with changes")
    expect(page.locator(".done")).to_be_visible()
    ran = box.call("ship", SENT, caller=Caller("shop")).data
    assert ran == repr([AS_SENT[0], 3, *AS_SENT[2:]])


def test_another_origin_can_neither_frame_a_page_nor_send_its_form(
    chromium, base, host, box, journal
):
    url = base + request_for(box, refund, {"order": "A1"})
    page = chromium.new_page()
    page.goto(url)
    fields = "".join(page.locator("[type=hidden]").evaluate_all("all => all.map(e => e.outerHTML)"))
    html = f"""<iframe src="{url}"></iframe><form method="post" action="{url}">{fields}
        <button name="action" value="approve">Win</button></form>"""
    host.add_route("/other", lambda request: HTMLResponse(html))
    page.goto(base.replace("127.0.0.1", "localhost").replace(PREFIX, "/other"))
    assert "refund" not in page.frames[1].content()
    press(page, "Win")
    expect(page.get_by_role("heading")).to_have_text("This form was refused")
    assert not journal.history()


def test_every_page_fits_a_phone_and_labels_its_controls(page, base, box, journal):
    Shop(journal, lambda line: None)
    long = request_for(box, refund, {"order": "<img src=x onerror=alert(1)>" + "w" * 5_000})
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(f"{base}/outcomes")
    page.locator("a.row").first.click()
    press(page, "Yes, it ran")
    expect(page.locator(".done")).to_contain_text("it ran")
    paths = [
        "/",
        "/outcomes",
        "/calls",
        "/history",
        "/conversation?by=support-agent&id=ticket-1049",
        long,
        f"{long}/edit",
    ]
    paths += [f"/outcomes/{journal.claims()[0].id}", f"/requests/{journal.approvals()[1].id}/edit"]
    for path in paths:
        page.goto(base + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
        controls = page.locator("input:not([type=hidden]), select, textarea")
        assert controls.evaluate_all("all => all.every(control => control.labels.length)"), path
    page.goto(f"{base}/history")
    refresh(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert "Settled: it ran" in download.value.path().read_text(encoding="utf-8")
    expect(page.locator("a.row")).to_have_count(1)


def test_a_fields_error_is_plain_and_goes_once_it_is_corrected(page, base, box, journal):
    page.goto(base + request_for(box, ship, SENT))
    page.get_by_role("link", name="Edit the arguments").click()
    amount = page.get_by_label("Amount")
    expect(amount).to_have_attribute("inputmode", "decimal")
    expect(page.get_by_label("Boxes")).to_have_attribute("inputmode", "numeric")
    amount.fill("12,50")
    press(page, "Approve with changes")
    expect(amount).to_have_accessible_description("Write a point in place of the comma: 12.50")
    expect(amount).to_be_focused()
    page.wait_for_load_state()
    amount.fill("20 ")
    amount.press("Enter")
    expect(page.locator(".changes tbody")).to_have_text("Amount 10.50 20", use_inner_text=True)
    expect(page.locator(".error, [aria-invalid], #refusal")).to_have_count(0)
    expect(amount).to_be_focused()
    page.get_by_role("link", name="Back to the request").click()
    page.go_back()
    expect(amount).to_have_value("20 ")
    press(page, "Approve with changes")
    expect(page.locator(".done")).to_contain_text("Amount 20")


def test_a_page_says_that_a_restarted_inbox_needs_its_new_link(chromium, journal):
    async def app(scope, receive, send):
        await inboxes[-1](scope, receive, send)

    page = chromium.new_page()
    page.clock.install()
    with serving(app) as port:
        inboxes = [LocalInbox(journal, "ana", port)]
        page.goto(inboxes[0].link)
        inboxes.append(LocalInbox(journal, "ana", port))
        refresh(page)
        expect(page.locator(".notice:visible")).to_contain_text("Open the new link")
    page.clock.fast_forward(5_000)
    expect(page.locator(".notice:visible")).to_contain_text("has stopped")


def test_a_server_on_another_port_is_sent_no_cookie_and_a_plain_link_opens(chromium, box, journal):
    async def app(scope, receive, send):
        await inboxes[-1](scope, receive, send)

    async def neighbour(scope, receive, send):
        cookies.append(dict(scope["headers"]).get(b"cookie"))
        await HTMLResponse("Hello")(scope, receive, send)

    cookies, path = [], request_for(box, refund, {"order": "A1"})
    with chromium.new_context() as context, serving(app) as port, serving(neighbour) as other:
        inboxes, page = [LocalInbox(journal, "ana", port)], context.new_page()
        page.goto(f"http://127.0.0.1:{port}{path}")
        expect(page.locator("h1")).to_have_text("You are not signed in")
        for _ in range(2):  # The second round is after a restart.
            context.new_page().goto(inboxes[-1].link)
            page.reload(wait_until="commit")
            expect(page.get_by_label("Your reason")).to_be_visible()
            context.new_page().goto(f"http://127.0.0.1:{other}/")
            inboxes.append(LocalInbox(journal, "ana", port))
        inboxes.pop()
        press(page, "Approve")
        expect(page.locator(".done")).to_contain_text("Approved")
    assert cookies and not any(cookies)
