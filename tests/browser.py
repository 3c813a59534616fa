"""Opens pages in headless Chromium, and uses them as a person would."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

PATIENCE_S = 120
FLAGS = [
    "--headless=new",
    "--no-sandbox",  # containers have none to give
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
]
FRAMES = """return [...document.querySelectorAll("#flame rect")].map((rect) =>
    [rect.parentNode.textContent, rect.getBoundingClientRect().width, rect])"""
ROWS = """const titles = [...document.querySelectorAll("th")].map((it) => it.textContent);
    return [...document.querySelectorAll("tbody tr")].map((row) =>
        Object.fromEntries([...row.cells].map((cell, i) => [titles[i], cell.title])))"""


class Browser:
    def __init__(self, driver: webdriver.Chrome) -> None:
        self.driver = driver

    def open(self, path: Path, theme: str = "light", size: tuple[int, int] = (1280, 1600)) -> None:
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": theme}]}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", media)
        self.driver.get(path.as_uri())
        self.wait(lambda: self.all("main[data-ready]") or self.one("#failure").is_displayed())
        assert not self.one("#failure").is_displayed(), self.console()
        self.settle()

    def wait(self, condition: Callable[[], object]) -> None:
        WebDriverWait(self.driver, PATIENCE_S, 0.05).until(lambda _: condition())

    def settle(self) -> None:
        """The library draws in transitions, even if they take no time."""
        self.driver.execute_async_script("requestAnimationFrame(arguments[0])")
        moving = 'return [...document.querySelectorAll("#flame *")].some((it) => it.__transition)'
        self.wait(lambda: not self.run(moving))

    def run(self, script: str, *arguments: object) -> Any:
        return self.driver.execute_script(script, *arguments)

    def console(self) -> list[str]:
        """What was logged since the last call. A load that the page's policy refuses is."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def all(self, selector: str) -> list[WebElement]:
        return list(self.driver.find_elements(By.CSS_SELECTOR, selector))

    def one(self, selector: str) -> WebElement:
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def text(self, selector: str) -> str:
        return str(self.one(selector).get_property("textContent"))

    def click(self, target: str | WebElement) -> None:
        element = self.one(target) if isinstance(target, str) else target
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.settle()

    def type(self, selector: str, text: str) -> None:
        self.one(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, text, Keys.ENTER)
        self.settle()

    def choose(self, selector: str, option: str) -> None:
        Select(self.one(selector)).select_by_visible_text(option)
        self.settle()

    def point(self, element: WebElement, share: float, y: int | None = None) -> ActionChains:
        """At a share of its width."""
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        box = self.run("return arguments[0].getBoundingClientRect()", element)
        actions = ActionChains(self.driver, duration=0)
        actions.w3c_actions.pointer_action.move_to_location(
            round(box["left"] + share * box["width"]),
            round(box["top"] + (box["height"] / 2 if y is None else y)),
        )
        return actions

    def tip(self, element: WebElement, share: float = 0.5, y: int | None = None) -> list[str]:
        self.point(element, share, y).perform()
        lines = self.all("#tip:not([hidden]) div")
        return [str(line.get_property("textContent")) for line in lines]

    def drag(self, begin: float, end: float) -> None:
        self.point(self.one("#axis"), begin).click_and_hold().perform()
        self.point(self.one("#axis"), end).release().perform()
        self.settle()

    def turn_wheel(self, element: WebElement, pixels: int) -> None:
        origin = ScrollOrigin.from_element(element)
        ActionChains(self.driver).scroll_from_origin(origin, 0, pixels).perform()
        self.settle()

    def range(self) -> list[str]:
        """As options of `report`."""
        unit = self.text("#unit").replace("µ", "u")
        since, until = (self.one(it).get_property("value") for it in ("#from", "#to"))
        return ["--since", f"{since}{unit}", "--until", f"{until}{unit}"]

    def frames(self) -> dict[str, float]:
        """The share of the flame graph's width that each name has."""
        shares: dict[str, float] = {}
        for name, width, _ in self.run(FRAMES):
            shares[name] = shares.get(name, 0) + width
        return {name: width / shares["all"] for name, width in shares.items()}

    def frame(self, name: str) -> WebElement:
        """The widest."""
        return max((it for it in self.run(FRAMES) if it[0] == name), key=lambda it: it[1])[2]

    def rows(self) -> list[dict[str, str]]:
        """All of the table, with each cell's full value."""
        while self.one("#more").is_displayed():
            self.click("#more")
        return list(self.run(ROWS))

    def sort_by(self, title: str) -> None:
        self.click(next(it for it in self.all("th button") if it.text == title))


@contextmanager
def chromium() -> Iterator[Browser]:
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    options.ignore_local_proxy_environment_variables()
    for flag in FLAGS:
        options.add_argument(flag)
    service = Service("/usr/bin/chromedriver")
    with webdriver.Chrome(service=service, options=options) as driver:
        driver.set_script_timeout(PATIENCE_S)
        yield Browser(driver)
