"""Checks a loaded page at each width and in both themes: its controls, its width and its accessibility."""

import asyncio
from pathlib import Path

from .outside import program

WIDTHS = 390, 768, 1280, 1920
LAYOUT_FAULTS = """() => {
  const faults = [], describe = (element) => element.outerHTML.split("\\n")[0].slice(0, 150);
  for (const details of document.querySelectorAll("details")) details.open = true;
  const canBePressed = (control) => {
    const { x, y, width, height } = control.getClientRects()[0];
    return control.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  };
  for (const control of document.querySelectorAll("a[href]:not(.skip), button, input, select, summary")) {
    if (!control.checkVisibility() || canBePressed(control)) continue;
    control.scrollIntoView({ block: "center", behavior: "instant" });
    if (!canBePressed(control)) faults.push(`cannot be pressed: ${describe(control)}`);
  }
  for (const element of document.querySelectorAll(":not(input)")) {
    const isTooWide = element.scrollWidth > element.clientWidth + 1;
    const scrolls = () => !element.parentElement || /auto|scroll/.test(getComputedStyle(element).overflowX);
    if (element.scrollLeft || (isTooWide && scrolls())) faults.push(`scrolls sideways: ${describe(element)}`);
  }
  scrollTo(0, 0);
  return faults.slice(0, 3);
}"""
SERIOUS_FINDINGS = """async (rules) => {
  // The later rows of a long list are made as the first are, and would take most of the time.
  const exclude = ":is(tbody, .chapters, .terminals, .screen pre) > :nth-child(n + 13)";
  const options = { preload: false, resultTypes: ["violations"], ...rules };
  const { violations } = await axe.run({ exclude }, options);
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  return serious.map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 150)} ${nodes[0].failureSummary}`);
}"""
# A theme changes only colours, so the other rules need to run in only one.
RULES_BY_THEME = {"light": {}, "dark": {"runOnly": ["color-contrast", "link-in-text-block"]}}


async def load_axe(page):
    await page.evaluate(await asyncio.to_thread(Path(program("axe.min.js")).read_text))


async def faults_of(page):
    faults = []
    await load_axe(page)
    for width in WIDTHS:
        await page.set_viewport_size({"width": width, "height": 900})
        for theme, rules in RULES_BY_THEME.items():
            await page.emulate_media(color_scheme=theme)
            found = await page.evaluate(LAYOUT_FAULTS)
            if width == 1280:
                found += await page.evaluate(SERIOUS_FINDINGS, rules)
            faults += [f"{width} px, {theme}: {fault}" for fault in found]
    return faults
