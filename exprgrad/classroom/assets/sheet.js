// Saves what stands in the boxes as the CSV file that marking reads, under the sheet's own name.
(sheet => {
  sheet.querySelector("button").addEventListener("click", () => {
    const quoted = text => `"${text.replaceAll('"', '""')}"`;
    const rows = [...sheet.querySelectorAll("input")].map(box => `${quoted(box.name)},${quoted(box.value)}\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["\ufeffcell,answer\n", ...rows], { type: "text/csv" }));
    link.download = (decodeURIComponent(location.pathname).match(/([^/]+)\.html?$/i)?.[1] ?? "answers") + ".csv";
    link.click();
  });
})(document.currentScript.parentElement);
