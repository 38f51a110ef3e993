// The table of runs. Only the rows in sight are drawn, and it is one stop for the Tab key.

import React, { useLayoutEffect, useMemo, useRef, useState } from 'react';

import { trans } from '../translation';
import { Cell, groupName } from './cells';
import { fullText, IColumn, IOrder, IRun } from './rows';

const ROW_PIXELS = 26;
const HEADER_PIXELS = 42;
const SPARE_ROWS = 8;
const HEADER = -1; // as a row's number
const BOXES = -1; // as a column's

interface IProps {
  runs: IRun[];
  columns: IColumn[];
  widths: number[];
  order: IOrder | null;
  selected: string[];
  onOrder: (order: IOrder) => void;
  onSelect: (ids: string[]) => void;
  onOpen: (id: string) => void;
}

/** The part of the rows that is in sight. */
function useWindow(host: React.RefObject<HTMLElement>): { first: number; count: number } {
  const [place, setPlace] = useState({ first: 0, count: 0 });
  useLayoutEffect(() => {
    const node = host.current!;
    const measure = () => {
      const first = Math.floor(node.scrollTop / ROW_PIXELS);
      const count = Math.ceil(Math.max(node.clientHeight - HEADER_PIXELS, 0) / ROW_PIXELS);
      setPlace(old => (old.first === first && old.count === count ? old : { first, count }));
    };
    const observer = new ResizeObserver(measure);
    observer.observe(node);
    node.addEventListener('scroll', measure);
    return () => {
      observer.disconnect();
      node.removeEventListener('scroll', measure);
    };
  }, [host]);
  return place;
}

function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(value, most));
}

export function Grid(props: IProps): JSX.Element {
  const { runs, columns, widths, order, selected, onSelect } = props;
  const host = useRef<HTMLDivElement>(null);
  const { first, count } = useWindow(host);
  // By id and name, so that a new run or a new order does not move them to another.
  const [cursor, setCursor] = useState<{ id?: string; column?: string }>({});
  const anchor = useRef<{ id: string; kept: string[] }>();
  const mustReveal = useRef(false);
  const chosen = useMemo(() => new Set(selected), [selected]);
  const row = useMemo(() => runs.findIndex(run => run.id === cursor.id), [runs, cursor.id]);
  const column = columns.findIndex(each => each.name === cursor.column);
  const isAllChosen = runs.length > 0 && runs.every(run => chosen.has(run.id));

  useLayoutEffect(() => {
    if (mustReveal.current) {
      mustReveal.current = false;
      const cell = host.current!.querySelector('.gpulab-cursor');
      cell?.scrollIntoView({ block: 'nearest', inline: 'nearest' });
      if (row === HEADER) {
        host.current!.scrollTop = 0;
      }
    }
  });

  const moveTo = (toRow: number, toColumn: number) => {
    setCursor({ id: runs[toRow]?.id, column: columns[toColumn]?.name });
    mustReveal.current = true; // also after a press, as a first selection makes the table shorter
  };

  const toggle = (at: number) => {
    if (at === HEADER) {
      return onSelect(isAllChosen ? [] : runs.map(run => run.id));
    }
    const { id } = runs[at];
    const kept = selected.filter(each => each !== id);
    anchor.current = { id, kept };
    onSelect(chosen.has(id) ? kept : [...kept, id]);
  };

  /** From the run that was last pressed to this one, beside those that were selected before. */
  const extend = (to: number) => {
    anchor.current ??= { id: runs[row === HEADER ? to : row].id, kept: selected };
    const { id, kept } = anchor.current;
    const found = runs.findIndex(run => run.id === id);
    const from = found < 0 ? to : found;
    const between = runs.slice(Math.min(from, to), Math.max(from, to) + 1).map(run => run.id);
    onSelect([...new Set([...kept.filter(each => chosen.has(each)), ...between])]);
  };

  const sortBy = (at: number) => {
    const { name } = columns[at];
    props.onOrder({ column: name, descending: order?.column === name && !order.descending });
    host.current!.scrollTop = 0;
  };

  const press = (event: React.MouseEvent, atRow: number, atColumn: number) => {
    if (atRow === HEADER && atColumn !== BOXES) {
      sortBy(atColumn);
    } else if (atRow !== HEADER && event.shiftKey) {
      extend(atRow);
    } else if (atColumn === BOXES || event.ctrlKey || event.metaKey) {
      toggle(atRow);
    } else {
      anchor.current = { id: runs[atRow].id, kept: [] };
      onSelect([runs[atRow].id]);
    }
    moveTo(atRow, atColumn);
  };

  const onKeyDown = (event: React.KeyboardEvent) => {
    const isAccel = event.ctrlKey || event.metaKey;
    const page = Math.max(count - 1, 1);
    const moves: Record<string, [number, number]> = {
      ArrowUp: [row - 1, column],
      ArrowDown: [row + 1, column],
      ArrowLeft: [row, column - 1],
      ArrowRight: [row, column + 1],
      PageUp: [row - page, column],
      PageDown: [row + page, column],
      Home: isAccel ? [HEADER, column] : [row, BOXES],
      End: isAccel ? [runs.length, column] : [row, columns.length]
    };
    if (event.altKey) {
      return;
    } else if (event.key in moves) {
      const toRow = clamp(moves[event.key][0], HEADER, runs.length - 1);
      if (!event.shiftKey) {
        anchor.current = undefined;
      } else if (toRow !== HEADER) {
        extend(toRow);
      }
      moveTo(toRow, clamp(moves[event.key][1], BOXES, columns.length - 1));
    } else if ((event.key === ' ' || event.key === 'Enter') && row === HEADER && column !== BOXES) {
      sortBy(column);
    } else if (event.key === ' ' || (event.key === 'Enter' && row === HEADER)) {
      toggle(row);
      moveTo(row, column);
    } else if (event.key === 'Enter') {
      props.onOpen(runs[row].id);
    } else if (event.key === 'a' && isAccel) {
      onSelect(runs.map(run => run.id));
    } else if (event.key === 'Escape') {
      onSelect([]);
    } else {
      return;
    }
    event.preventDefault();
  };

  const cellProps = (atRow: number, atColumn: number) => ({
    id: `gpulab-run-${atRow}-${atColumn}`,
    role: atRow === HEADER ? 'columnheader' : 'gridcell',
    className: atRow === row && atColumn === column ? 'gpulab-cursor' : undefined,
    onClick: (event: React.MouseEvent) => press(event, atRow, atColumn)
  });
  const box = (label: string, checked: boolean) => (
    <input
      type="checkbox"
      tabIndex={-1}
      aria-label={label}
      checked={checked}
      readOnly
      // The focus stays on the table, as this row may be scrolled out of the page.
      onFocus={() => host.current!.focus()}
    />
  );

  // The cursor's row is always drawn, for screen readers and to be scrolled to.
  const inSight = Array.from({ length: count + 2 * SPARE_ROWS }, (_, n) => first - SPARE_ROWS + n);
  const drawn = [...new Set([...inSight, row])].filter(n => runs[n]).sort((a, b) => a - b);
  const style = {
    '--gpulab-columns': ['28px', ...widths.map(width => `${width}px`)].join(' '),
    '--gpulab-row': `${ROW_PIXELS}px`,
    '--gpulab-header': `${HEADER_PIXELS}px`
  } as React.CSSProperties;
  const direction = order?.descending ? 'descending' : 'ascending';
  return (
    <div
      ref={host}
      className="gpulab-grid"
      style={style}
      role="grid"
      tabIndex={0}
      aria-label={trans.__('Runs')}
      aria-multiselectable
      aria-rowcount={runs.length + 1}
      aria-activedescendant={cellProps(row, column).id}
      onKeyDown={onKeyDown}
    >
      <div role="row" aria-rowindex={1} className="gpulab-grid-header">
        <div {...cellProps(HEADER, BOXES)}>{box(trans.__('Select all'), isAllChosen)}</div>
        {columns.map((each, n) => (
          <div
            key={each.name}
            {...cellProps(HEADER, n)}
            aria-label={each.name}
            aria-sort={order?.column === each.name ? direction : undefined}
            title={trans.__('Sort by %1', each.name)}
          >
            <small className="gpulab-muted">
              {n > 0 && each.group !== columns[n - 1].group ? groupName(each.group) : ''}
            </small>
            <span className="gpulab-sort">{each.name}</span>
          </div>
        ))}
      </div>
      <div role="rowgroup" style={{ height: runs.length * ROW_PIXELS }}>
        {drawn.map(at => (
          <div
            key={runs[at].id}
            role="row"
            aria-rowindex={at + 2}
            aria-selected={chosen.has(runs[at].id)}
            data-run={runs[at].id}
            style={{ top: at * ROW_PIXELS }}
          >
            <div {...cellProps(at, BOXES)}>
              {box(trans.__('Select %1', runs[at].id), chosen.has(runs[at].id))}
            </div>
            {columns.map((each, n) => (
              <div
                key={each.name}
                {...cellProps(at, n)}
                title={each.kind ? undefined : fullText(runs[at].values[each.name])}
              >
                <Cell column={each} value={runs[at].values[each.name]} />
              </div>
            ))}
          </div>
        ))}
      </div>
    </div>
  );
}
