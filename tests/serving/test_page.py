"""The page, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import nmt
from nmt.generation.text import Output
from nmt.serving.access import Access
from tests.serving.harness import SENTENCES, serving

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]

ONE, TWO, THREE = SENTENCES[:3]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        yield browser
        browser.close()


def opened(browser, client, **device):
    """The page, and a list that gathers its errors and whatever it asks of another server."""
    page, faults = browser.new_page(**device), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(client.url) or faults.append(request.url))
    page.goto(client.url)
    expect(page.locator("#offer option").first).to_be_attached()
    return page, faults


def test_by_keyboard_alone_it_shows_outputs_alternatives_and_attention(browser, client, models):
    page, faults = opened(browser, client)
    model, output, press = models["en-de"], page.locator("#output"), page.keyboard.press
    first, second, third = ([one.text for one in best] for best in model.stream([ONE, TWO, THREE], n_best=4))

    page.keyboard.insert_text(f"{ONE} {TWO}\n\n{THREE}")
    press("Control+Enter")
    expect(output).to_contain_text(third[0])
    assert output.inner_text() == f"{first[0]} {second[0]}\n\n{third[0]}"

    for key in ("Tab", "Tab", "ArrowRight"):  # past the button, to the output and its second sentence
        press(key)
    expect(page.locator("#alternatives label")).to_have_text(second)
    for key in ("Tab", "ArrowDown"):
        press(key)
    expect(output).to_have_text(f"{first[0]} {second[1]} {third[0]}")

    attention = model.cross_attention(TWO, second[1])
    expect(page.locator("#target-tokens span")).to_have_text(attention.target)
    expect(page.locator("#map td")).to_have_count(len(attention.source) * len(attention.target))
    for key in ("Tab", "ArrowRight"):
        press(key)
    most = attention.source[attention.weights[0].mean(0)[1].argmax()]
    expect(page.locator("#attended")).to_contain_text(f"“{attention.target[1]}”, layer 0 looks most at “{most}”")

    for key in [*["Shift+Tab"] * 5, "ArrowDown", "ArrowDown"]:  # back to the directions, and on to the summarizer
        press(key)
    expect(output).to_have_text(models["short"].generate([f"{ONE} {TWO}\n\n{THREE}"])[0])
    assert not faults
    page.close()


class Echo(nmt.Model):
    def stream(self, lines, *arguments, **options):
        return ([Output(line, 0.0), Output(f"{line}!", 0.0)] for line in lines)


def test_on_a_phone_with_a_key_markup_stays_text_and_nothing_overflows(browser, model):
    markup = "<img src=x onerror=x()><b>&amp;"
    echo = Echo(model.transformer, model.info, model.cluster)
    with serving({markup: echo}, Access("sesame")) as client:
        page, faults = opened(browser, client, viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True)
        page.get_by_label("Input").fill(f"{markup}\n{'w' * 200}")  # which runs once typing pauses
        expect(page.get_by_role("alert")).to_contain_text("needs an API key")
        page.get_by_label("API key").fill("sesame")
        page.get_by_role("button", name="Run").tap()

        expect(page.locator("#map table")).to_be_visible()
        for place in ("#offer", "#output", "#sentence", "#alternatives"):
            expect(page.locator(place)).to_contain_text(markup)
        assert page.locator("img, b").count() == 0
        assert page.locator("html").evaluate("root => root.scrollWidth") == 320

        page.locator("#output span").last.tap()
        expect(page.locator("#attended")).to_contain_text("longer than the model's 64 positions")
        assert page.locator("html").evaluate("root => root.scrollWidth") == 320
        assert not faults
        page.close()
