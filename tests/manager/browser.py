"""Headless Chromium on the console. With LUND_SCREENSHOTS=DIR, `picture` saves one there."""
import os
import shutil

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver import Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By

from stand import PASSWORD, wait_for


class Browser:
    def __init__(self, stand, user="alice", size=(1200, 900)):
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        for flag in ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync",
                     "disable-background-networking", "disable-component-update", "no-proxy-server",
                     "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
                     f"user-data-dir={stand.dir}/chromium"] + ["no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(f"--{flag}")
        options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
        service = Service(shutil.which("chromedriver"))
        self.driver = webdriver.Chrome(service=service, options=options)
        stand.cleanups.append(self.driver.quit)
        self.resize(*size)
        self.driver.get(f"http://127.0.0.1:{stand.port}/")
        self.find("//input[@name='user']").send_keys(user, Keys.TAB, PASSWORD, Keys.ENTER)
        self.see("Controllers")

    def resize(self, width, height):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", {
            "width": width, "height": height, "deviceScaleFactor": 1, "mobile": False})

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def find(self, path):
        def look():
            try:
                return [each for each in self.driver.find_elements(By.XPATH, path)
                        if each.is_displayed()]
            except StaleElementReferenceException:
                return None
        return wait_for(look)[0]

    def text(self):
        return self.evaluate("document.body.innerText")

    def see(self, words):
        wait_for(lambda: words in self.text())

    def press(self, title, within="//*[@id='console']"):
        """By the keyboard, so that whatever a test does can be done without a mouse."""
        path = f"{within}//*[self::button or self::a][contains(., '{title}')]"
        self.find(path).send_keys(Keys.ENTER)

    def type(self, **values):
        for name, value in values.items():
            control = self.find(f"//dialog//*[@name='{name}']")
            control.send_keys(Keys.CONTROL, "a")
            control.send_keys(value or Keys.DELETE)

    def submit(self):
        self.find("//dialog//button[@class='primary']").send_keys(Keys.ENTER)

    def do(self, title, within="//*[@id='console']", **values):
        self.press(title, within)
        self.type(**values)
        self.submit()
        wait_for(lambda: not self.evaluate("document.querySelector('dialog').open"))

    def picture(self, name):
        if folder := os.environ.get("LUND_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}.png")

    def assert_clean(self):
        """No script has failed, and nothing was blocked or came from elsewhere."""
        assert not [line for line in self.driver.get_log("browser") if line["source"] != "network"]
        assert self.evaluate("performance.getEntriesByType('resource')"
                             ".every(({name}) => name.startsWith(location.origin))")
