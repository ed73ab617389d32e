// Saves what stands in the boxes as the CSV file that marking reads, under the sheet's own name.
(sheet => {
  for (const box of sheet.querySelectorAll("input")) {
    // Answers outlast a reload, but not the tab: the next student at a shared computer must not find them.
    const key = `exprgrad ${location.pathname} ${box.name}`;
    try {
      box.value = sessionStorage.getItem(key) ?? "";
      box.addEventListener("input", () => sessionStorage.setItem(key, box.value));
    } catch {} // a sandboxed page has no storage
  }
  sheet.querySelector("button").addEventListener("click", () => {
    const quoted = text => `"${text.replaceAll('"', '""')}"`;
    const rows = [...sheet.querySelectorAll("input")].map(box => `${quoted(box.name)},${quoted(box.value)}\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeffcell,answer\n", ...rows], { type: "text/csv" }));
    link.download = (decodeURIComponent(location.pathname).match(/([^/]+)\.html?$/i)?.[1] ?? "answers") + ".csv";
    link.click();
  });
})(document.currentScript.parentElement);
