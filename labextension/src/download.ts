// Hands a file to the browser.

export function downloadCsv(name: string, csv: string): void {
  const link = document.createElement('a');
  link.download = name;
  // Without the mark, Excel does not read it as UTF-8.
  link.href = URL.createObjectURL(new Blob(['\ufeff', csv], { type: 'text/csv' }));
  link.click();
  URL.revokeObjectURL(link.href);
}
