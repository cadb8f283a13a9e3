import json
import re

from playwright.sync_api import expect

from tests.web.site import HOSTILE, serving

PHONE = {"width": 360, "height": 740}


def test_find_a_dead_job_read_its_error_retry_it_and_see_it_complete(site, page):
    handle = site.dead_job("the relay is down")
    page.goto("/")
    page.get_by_role("link", name="See why").click()
    page.get_by_role("link", name="ConnectionError").click()
    page.get_by_role("row").filter(has_text="the relay is down").get_by_role("link", name="fragile").click()

    expect(page.get_by_text("Attempt 2 failed")).to_be_visible()
    expect(page.locator(".failure[open] pre")).to_contain_text("raise ConnectionError(message)")

    site.mended.add("the relay is down")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("fragile completed")
    expect(page.locator(".timeline")).to_contain_text(re.compile(r"Retried\s+by web.*succeeded", re.DOTALL))
    expect(page.locator("[data-key=result]")).to_contain_text('"mended"')

    with page.expect_download() as download:
        page.get_by_role("link", name="JSON").click()
    assert json.loads(download.value.path().read_text())["job"]["id"] == handle.id


def test_a_job_from_the_form_shows_its_progress_and_ends_with_no_reload(site, page):
    page.goto("/enqueue")
    page.get_by_label("Type", exact=True).fill("slow")
    page.keyboard.press("Enter")
    expect(page.get_by_text("3 of 12")).to_be_visible()

    download = page.get_by_role("link", name="JSON")
    page.get_by_label("Find a job by id").fill("half typed")
    site.gate.set()
    expect(page.get_by_role("heading", level=1)).to_have_text("slow completed")
    expect(page.get_by_label("Find a job by id")).to_have_value("half typed")
    expect(download).to_be_visible()


def test_jobs_are_filtered_then_changed_by_choice_and_by_filter(site, page):
    job_type, _ = site.waiting_jobs(4)
    page.goto("/jobs")
    page.get_by_label("Type", exact=True).fill(job_type)
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(f"/jobs?type={job_type}")

    cancel = page.get_by_role("button", name="Cancel")
    expect(cancel).to_be_disabled()
    page.get_by_label("Select all on this page").check()
    page.locator("[name=job]").first.uncheck()
    page.once("dialog", lambda question: question.dismiss())
    page.get_by_role("button", name="Delete").click()
    page.once("dialog", lambda question: question.accept())
    cancel.click()
    expect(page.get_by_role("status")).to_have_text("Cancelled 3 jobs.")

    page.get_by_role("link", name="Delete…").click()
    page.get_by_role("button", name="Delete 4 jobs").click()
    expect(page.get_by_role("heading", name="Deleted 4 jobs")).to_be_visible()
    page.get_by_role("link", name="Go back").click()
    expect(page.get_by_text("No jobs match")).to_be_visible()


def test_the_overview_draws_charts_and_keeps_focus_as_it_refreshes(site, page):
    site.waiting_jobs(1, queue="watched")
    page.goto("/")
    pause = page.get_by_role("button", name="Pause watched")
    pause.focus()
    site.waiting_jobs(2, queue="watched")
    expect(page.get_by_text("has 3 ready jobs and no worker")).to_be_visible()
    expect(page.locator(".chart.wait rect:not(.zero)").first).to_be_attached()
    expect(pause).to_be_focused()

    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Resume watched")).to_be_visible()


def test_the_keyboard_signs_in_and_finds_a_job_whose_markup_stays_text(site, page):
    site.dead_job(HOSTILE, id=HOSTILE)
    with serving(site.app, viewers={"vic": "viewer-0123456789abcdef"}) as url:
        page.goto(f"{url}/rejections")
        page.get_by_label("Token").fill("viewer-0123456789abcdef")
        page.keyboard.press("Enter")
        page.wait_for_url("**/rejections")
        page.keyboard.press("/")
        page.keyboard.insert_text(HOSTILE)
        page.keyboard.press("Enter")
        expect(page.locator(".failure summary").first).to_contain_text(HOSTILE)
        expect(page.locator("main img")).to_have_count(0)
        expect(page.get_by_role("button", name="Retry")).to_have_count(0)


def test_a_form_on_another_site_changes_nothing(site, page):
    site.waiting_jobs(1, queue="target")
    form = f'<form method="post" action="{site.url}/queue/pause?name=target"><button>Win</button></form>'
    page.set_content(form)
    with page.expect_response("**/queue/pause*") as response:
        page.get_by_role("button").click()
    assert response.value.status == 403
    assert not site.app.admin.queue("target").paused


def test_every_page_fits_a_phone(site, page):
    dead = site.dead_job("a long message " * 30, key="k" * 200)
    site.waiting_jobs(1, queue="q" * 100)
    page.set_viewport_size(PHONE)
    for path in (
        *("/", "/queues", "/queue?name=default", "/jobs", f"/job?id={dead.id}", "/errors", "/workers"),
        *("/schedules", "/rejections", "/policies", "/enqueue", "/matching/edit?queue=default"),
    ):
        assert page.goto(path).ok, path
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    light, dark = "rgb(246, 247, 249)", "rgb(14, 16, 21)"
    page.emulate_media(color_scheme="dark")
    page.goto("/enqueue")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
