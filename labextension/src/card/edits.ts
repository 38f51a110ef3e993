// Whether a cell has been edited since it was submitted, by checksums that the server gives.

import { submitLine } from '../submit/line';

export interface IChecksums {
  /** Of the cell's whole text. Older releases recorded none. */
  cell: number | null;
  /** Of the Python under its `%%submit` line. */
  code: number | null;
}

const CRC_32 = 0xedb88320;

/** Blank lines, and spaces at a line's end, do not count. As `checksum` in jobs/reports/edits.py. */
export function checksum(text: string): number {
  const lines = text.split(/[\r\n]/).map(line => line.replace(/(?<![ \t])[ \t]+$/, ''));
  let crc = ~0;
  for (const byte of new TextEncoder().encode(lines.filter(Boolean).join('\n'))) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) {
      crc = (crc >>> 1) ^ (crc & 1 ? CRC_32 : 0);
    }
  }
  return ~crc >>> 0;
}

/** False where it cannot be told. */
export function isEdited(source: string, { cell, code }: IChecksums): boolean {
  if (cell !== null) {
    return checksum(source) !== cell;
  }
  const line = submitLine(source);
  return code !== null && line !== null && checksum(source.slice(line.end)) !== code;
}
