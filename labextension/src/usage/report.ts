// What the route `usage` answers, and the words for it.

import { trans } from '../translation';

export type Row = Record<string, string | number>;

/** As `Report` in accounting/report.py. */
export interface IReport {
  title: string;
  keys: string[];
  amounts: string[];
  rows: Row[];
  total: Record<string, number>;
  remarks: string[];
  /** All of them, also those with no row. */
  periods: string[];
  csv: string;
}

export function titleOf(column: string): string {
  const titles: Record<string, string> = {
    user: trans.__('User'),
    account: trans.__('Account'),
    type: trans.__('GPU type'),
    period: trans.__('Period'),
    jobs: trans.__('Jobs'),
    gpu_hours: trans.__('GPU-hours'),
    shard_hours: trans.__('Shard-hours'),
    cpu_hours: trans.__('CPU-hours'),
    cost: trans.__('Cost')
  };
  return titles[column] ?? column;
}

export function amountText(amount: number, digits = 2): string {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return amount.toLocaleString(undefined, options);
}
