// The list beside the table in which its columns are chosen.

import { Button, InputGroup } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { trans } from '../translation';
import { groupName } from './cells';
import { IColumn } from './rows';

const MOST_LISTED = 300;

/** By a column's name. One that is left out is shown if it is among the usual ones. */
export type Choices = Record<string, boolean>;

export function ColumnChooser(props: {
  columns: IColumn[];
  shown: IColumn[];
  /** Null goes back to the usual ones. */
  onChoose: (choices: Choices | null) => void;
}): JSX.Element {
  const [typed, setTyped] = useState('');
  const text = typed.trim().toLowerCase();
  const found = props.columns.filter(each => each.name.toLowerCase().includes(text));
  const listed = found.slice(0, MOST_LISTED);
  const button = (label: string, choices: Choices | null) => (
    <Button minimal className="gpulab-button" onClick={() => props.onChoose(choices)}>
      {label}
    </Button>
  );
  const all = (columns: IColumn[], isShown: boolean) =>
    Object.fromEntries(columns.map(each => [each.name, isShown]));
  return (
    <section className="gpulab-chooser" aria-label={trans.__('Columns')}>
      <InputGroup
        type="search"
        autoFocus
        placeholder={trans.__('Find a column')}
        aria-label={trans.__('Find a column')}
        value={typed}
        onChange={event => setTyped(event.target.value)}
      />
      <div className="gpulab-actions">
        {button(trans.__('All'), all(listed, true))}
        {button(trans.__('None'), all(found, false))}
        {button(trans.__('Reset'), null)}
      </div>
      {[...new Set(listed.map(each => each.group))].map(group => (
        <fieldset key={group}>
          <legend className="gpulab-muted">{groupName(group)}</legend>
          {listed
            .filter(each => each.group === group)
            .map(each => (
              <label key={each.name}>
                <input
                  type="checkbox"
                  checked={props.shown.includes(each)}
                  onChange={event => props.onChoose({ [each.name]: event.target.checked })}
                />
                {each.name}
              </label>
            ))}
        </fieldset>
      ))}
      {found.length > listed.length && (
        <p className="gpulab-muted">
          {trans.__('Type a name to find the other %1.', found.length - listed.length)}
        </p>
      )}
    </section>
  );
}
