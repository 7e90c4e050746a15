"""The console, as its users drive it."""
import time
from pathlib import Path

from selenium.webdriver import Keys

from browser import Browser
from stand import HOSTILE, main, wait_for

LINES = "Chart.getChart(document.querySelector('canvas'))?.data.datasets"


def test_from_bare_drives_to_a_granted_volume_and_back(stand):
    stand.start_controller()
    stand.start_manager()
    browser = Browser(stand)
    browser.press("New pool")
    browser.type(pool="tank", drives="\n".join(stand.drives("d", 2)))
    browser.submit()
    browser.see("Level 6 needs at least 4 drives")
    browser.type(drives=" \n".join(stand.drives("d", 6)) + "\n")
    browser.press("Preview", "//dialog")
    browser.see("survive the loss of 2")
    browser.picture("form")
    browser.find("//summary").send_keys(Keys.ENTER)
    browser.type(key="sésame", key_again="sesame")
    browser.submit()
    browser.see("differ")
    assert stand.lunctl("pool", "list") == []
    browser.type(key_again="sésame")
    browser.submit()
    browser.see("healthy")
    Path("key").write_text("sésame\n")
    stand.lunctl("pool", "rekey", "tank", "--key-file", "key", "--new-key-file", "lund.conf")

    browser.do("New volume", volume="tank/db", size="1 GB")
    browser.press("Hosts")
    browser.do("New host", host="kvm1", address="192.0.2.7")
    browser.press("Volumes")
    browser.press("tank/db")
    browser.do("Resize", size="+1G")
    browser.do("Take snapshot", snapshots="tank/db@monday")
    browser.do("Grant", host="kvm1")
    browser.see("tank/db@monday")
    volume = stand.lunctl("volume", "show", "tank/db")
    assert (volume["size_bytes"], volume["grants"][0]["host"]) == (2 << 30, "kvm1")

    browser.press("Destroy")
    browser.type(confirm="yes")
    browser.submit()
    browser.see("nothing was changed")
    assert len(stand.lunctl("volume", "list")) == 1
    browser.type(confirm="tank/db")
    browser.submit()
    wait_for(lambda: stand.lunctl("volume", "list") == [])
    browser.press("Events")
    browser.see("alice, through ")
    browser.assert_clean()


def test_qos_takes_hold_and_a_failover_shows(stand):
    stand.start_array(controllers=2)
    stand.fill()
    stand.lunctl("volume", "set", "tank/db", "--max-iops", 900, "--max-bandwidth", "1G")
    stand.load("-w", 30)
    stand.start_manager()
    browser = Browser(stand)
    browser.press("Volumes")
    browser.press("tank/db")
    browser.do("Change QoS", min_iops="100", max_iops="300", burst_iops="400", burst_seconds="1",
               max_bandwidth="")
    assert stand.lunctl("volume", "show", "tank/db")["max_bandwidth"] == 0
    wait_for(lambda: browser.evaluate(f"{LINES}?.slice(1).map(line => line.label)")
             == ["Min 100", "Max 300", "Burst 400"])
    wait_for(lambda: sum(250 < (point["y"] or 0) < 350
                         for point in browser.evaluate(f"{LINES}[0].data")) > 2)
    browser.picture("volume")
    browser.press("Last day")
    wait_for(lambda: browser.evaluate(f"{LINES}?.[0]?.data.length") == 288)

    browser.press("Advice")
    browser.see("tank/db is held at its max")
    browser.press("Overview")
    browser.press("tank")
    before = stand.owner()
    browser.do("Hand over")
    assert stand.owner() != before
    browser.press("Overview")
    browser.see("Controllers")
    stand.run("kill", "-KILL", stand.owner())
    began = time.monotonic()
    browser.see("no standby")
    print(f"the kill showed after {time.monotonic() - began:.1f} s")
    browser.do("New volume", volume="tank/after", size="1G")
    browser.assert_clean()


def test_a_drive_is_replaced_on_a_phone_and_its_name_stays_text(stand):
    drives = stand.drives(HOSTILE, 6)
    stand.start_array(drives=drives)
    stand.start_manager()
    browser = Browser(stand, size=(360, 740))
    stand.lunctl("drive", "fail", "tank", 4)
    browser.see("Pool tank is degraded.")
    browser.picture("phone")
    browser.press("failed")
    browser.see(drives[4])
    browser.do("Replace", new=stand.drives("new", 1)[0])
    stand.run("lunctl", "task", "wait")
    for page, words in [("Overview", "new0"), ("Volumes", "tank/db"), ("Events", drives[4]),
                        ("Manager", "Tokens")]:
        browser.press(page)
        browser.see(words)
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), page
        assert browser.evaluate("document.images.length") == 0
    browser.assert_clean()


def test_a_drive_gets_a_domain_and_the_pool_says_what_it_survives(stand):
    stand.start_array(drives=["--domain", "a,a,b,b,c,c", *stand.drives("d", 6)])
    stand.start_manager()
    browser = Browser(stand)
    browser.see("It survives the loss of any one failure domain.")
    browser.press("in c")
    browser.do("Set domain", domain="a")
    browser.press("Overview")
    browser.see("It does not survive the loss of failure domain a.")
    browser.press("New pool")
    browser.find("//dialog//summary").click()
    browser.type(pool="other", drives="\n".join(stand.drives("e", 4)), domain="x, x, x, y")
    browser.press("Preview", "//dialog")
    browser.see("It does not survive the loss of failure domain x.")
    browser.assert_clean()


def test_a_viewer_gets_no_buttons_and_is_told_when_the_page_is_stale(stand):
    stand.start_array()
    stand.start_manager()
    browser = Browser(stand, "bob")
    browser.see("healthy")
    assert browser.evaluate("document.querySelectorAll('[data-action]').length") == 0
    stand.controllers[0].kill()
    browser.see("none answers")
    stand.stop_manager()
    browser.see("out of date")
    stand.start_manager()
    browser.find("//input[@name='password']")


main(globals())
