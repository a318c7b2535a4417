import { expect, test } from "@playwright/test";

// The flags with which harness runs Chromium in fewer processes. They make Playwright faster too.
const args = [
  "--disable-gpu",
  "--in-process-gpu",
  "--enable-features=NetworkServiceInProcess2",
  "--disable-site-isolation-trials",
  "--disable-features=RenderDocument,BackForwardCache,ProactivelySwapBrowsingInstance,PaintHolding,SpareRendererForSitePerProcess",
];
test.use({ launchOptions: { executablePath: "/usr/bin/chromium-headless-shell", args } });

for (let number = 0; number < 200; number++) {
  test(`check ${number}`, async ({ page }) => {
    const title = `Milk ${Math.random().toString(36).slice(2)}`;
    await page.goto("http://localhost:3000/");
    await page.getByLabel("Title").fill(title);
    await page.getByRole("button", { name: "Add", exact: true }).click();
    await expect(page.getByText(title)).toBeVisible();
    await expect(page.getByLabel("Title")).toHaveValue("");
    await expect(page.getByRole("heading", { name: "Notes" })).toBeVisible();
  });
}
