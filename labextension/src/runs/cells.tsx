// How a run's values are shown.

import React from 'react';

import { State } from '../components';
import { trans } from '../translation';
import { formatDuration } from '../views';
import { IColumn, IRun, shortText, Value } from './rows';

const MOST_PIXELS = 200;
const LEAST_PIXELS = 44; // for the name of a group
const MARK_PIXELS = 16;
const PADDING_PIXELS = 14;
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: 'short', timeStyle: 'short' });

export function groupName(group: IColumn['group']): string {
  return {
    facts: trans.__('Run'),
    inputs: trans.__('Inputs'),
    results: trans.__('Results'),
    curves: trans.__('Curves')
  }[group];
}

export function dateText(seconds: number): string {
  return dates.format(seconds * 1000);
}

function textOf({ kind }: IColumn, value: Value | undefined): string {
  if (typeof value === 'number' && kind) {
    return kind === 'date' ? dateText(value) : formatDuration(value);
  }
  return shortText(value);
}

export function Cell({ column, value }: { column: IColumn; value?: Value }): JSX.Element {
  if (column.kind === 'state' && value) {
    return <State job={{ state: String(value) }} />;
  }
  if (Array.isArray(value)) {
    return (
      <>
        {value.map(tag => (
          <span key={tag} className="gpulab-tag">
            {tag}
          </span>
        ))}
      </>
    );
  }
  return <>{textOf(column, value)}</>;
}

/** In pixels: enough for each column's name, and for its longest value, up to a limit. */
export function widthsOf(columns: IColumn[], runs: IRun[]): number[] {
  const pen = document.createElement('canvas').getContext('2d')!;
  const theme = getComputedStyle(document.body);
  const font = ['size1', 'family'].map(part => theme.getPropertyValue(`--jp-ui-font-${part}`));
  const measure = (text: string, weight = 400) => {
    pen.font = `${weight} ${font.join(' ')}`;
    return pen.measureText(text).width;
  };
  return columns.map(column => {
    let longest = '';
    for (const run of runs) {
      const text = textOf(column, run.values[column.name]);
      longest = text.length > longest.length ? text : longest;
    }
    // The longest need not be the widest. States, tags and names have a dot, a frame or an arrow.
    const hasMark = column.kind === 'state' || column.kind === 'tags';
    const value = 1.08 * measure(longest.slice(0, 100)) + (hasMark ? MARK_PIXELS : 0);
    const name = measure(column.name, 600) + MARK_PIXELS;
    return Math.ceil(Math.max(Math.min(value, MOST_PIXELS), name, LEAST_PIXELS) + PADDING_PIXELS);
  });
}
