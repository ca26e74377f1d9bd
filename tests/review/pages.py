"""Reading and working the nodule pages in a browser."""

import json

# What reaches past the screen's edge, but for the table of logits, which scrolls in its own box.
OVERFLOWING = """[...document.querySelectorAll("body *:not(svg *, .exact *)")]
    .filter((e) => e.getBoundingClientRect().right > innerWidth).map((e) => e.tagName)"""


def text_of(browser, selector="article"):
    """What can be seen: nothing that is hidden or folded away."""
    return browser.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")


def slide(browser, name, value, within="article"):
    browser.evaluate(
        f"""{{
            const sliders = [...document.querySelectorAll("{within} input[type=range]")];
            const slider = sliders.find((each) => each.name === {json.dumps(name)});
            slider.value = {value};
            slider.dispatchEvent(new Event("input"));
        }}"""
    )
