// Submits a whole notebook, from the Run menu or the file browser.

import { Dialog, Notification, showDialog } from '@jupyterlab/apputils';
import { PathExt, URLExt } from '@jupyterlab/coreutils';
import { IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ReactWidget } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { IJob, request } from '../api';
import { CommandIDs } from '../commands';
import { Problem } from '../components';
import { submitIcon } from '../icons';
import { IServices } from '../services';
import { trans } from '../translation';
import { messageOf, reporting } from '../wording';
import { resourcesOf, withValues } from './line';
import { Form } from './resources';
import { usualResources } from './submitter';

interface IChoices {
  resources: string;
  /** Those that the user has filled in. */
  values: Record<string, string>;
  more: string;
}

function Fields(props: {
  defaults: Record<string, string>;
  chosen: IChoices;
  problem: string;
}): JSX.Element {
  const { defaults, chosen } = props;
  const [, redraw] = useState({});
  const field = (label: string, value: string, hint: string, set: (value: string) => void) => (
    <label key={label}>
      {label}
      <input
        className="jp-mod-styled"
        value={value}
        placeholder={hint}
        onChange={event => {
          set(event.target.value);
          redraw({});
        }}
      />
    </label>
  );
  return (
    <>
      {Object.entries(defaults).map(([name, usual]) =>
        field(name, chosen.values[name] ?? '', usual, value => (chosen.values[name] = value))
      )}
      <div className="gpulab-form-end">
        {!Object.keys(defaults).length && (
          <div className="gpulab-muted">
            {trans.__('To set variables here, tag the cell that assigns them "parameters".')}
          </div>
        )}
        {field(
          trans.__('Other options'),
          chosen.more,
          trans.__('Such as: %1', '--sweep seed=1,2,3 --image torch'),
          value => (chosen.more = value)
        )}
        <Problem text={props.problem} />
      </div>
    </>
  );
}

/** The dialog comes again after a refusal, with what was entered. */
async function submitNotebook(services: IServices, path: string): Promise<void> {
  const { app, notebooks, store } = services;
  const open = notebooks.find(panel => panel.context.path === path)?.context;
  if (open?.model.dirty) {
    const { button } = await showDialog({
      title: trans.__('Save the Notebook?'),
      body: trans.__('The job runs the file, and this notebook has changes that are not saved.'),
      buttons: [Dialog.cancelButton(), Dialog.okButton({ label: trans.__('Save') })]
    });
    if (!button.accept) {
      return;
    }
    await open.save();
  }
  const local = app.serviceManager.contents.localPath(path);
  const { parameters } = await request<{ parameters: Record<string, string> }>(
    `notebooks${URLExt.objectToQueryString({ path: local })}`
  );
  const usual = withValues(resourcesOf(usualResources(services)) ?? '', { nodes: '' });
  const chosen: IChoices = { resources: usual, values: {}, more: '' };
  let problem = '';
  for (;;) {
    const { button } = await showDialog({
      title: trans.__('Submit %1 as a Job', PathExt.basename(path)),
      body: ReactWidget.create(
        <Form
          line={chosen.resources}
          profiles={store.session?.profiles ?? {}}
          onChange={line => (chosen.resources = line)}
          whole={<Fields defaults={parameters} chosen={chosen} problem={problem} />}
        />
      ),
      focusNodeSelector: 'input',
      buttons: [Dialog.cancelButton(), Dialog.okButton({ label: trans.__('Submit') })]
    });
    if (!button.accept) {
      return;
    }
    try {
      return await send(services, local, chosen);
    } catch (error) {
      problem = messageOf(error);
    }
  }
}

async function send({ app, store }: IServices, path: string, chosen: IChoices): Promise<void> {
  const values = Object.fromEntries(Object.entries(chosen.values).filter(([, value]) => value));
  const body = { path, values, options: `${chosen.resources} ${chosen.more}` };
  const notice = Notification.emit(trans.__('Submitting %1…', path), 'in-progress', {
    autoClose: false
  });
  const job = await request<IJob & { remarks: string }>('notebooks', 'POST', body).finally(() =>
    Notification.dismiss(notice)
  );
  void store.refresh();
  void app.commands.execute(CommandIDs.showJobs, { job: job.id });
  if (job.remarks) {
    const title = trans.__('Submitted as Job %1', job.id);
    void showDialog({ title, body: job.remarks, buttons: [Dialog.okButton()] });
  }
}

export function addNotebookCommand(services: IServices, files: IDefaultFileBrowser | null): void {
  const { app, notebooks } = services;
  const pathFor = ({ path, selected }: Record<string, unknown>): string | undefined => {
    if (typeof path === 'string') {
      return path;
    }
    const items = selected ? [...(files?.selectedItems() ?? [])] : [];
    if (selected) {
      return items.length === 1 && items[0].type === 'notebook' ? items[0].path : undefined;
    }
    const panel = notebooks.currentWidget;
    return panel && panel === app.shell.currentWidget ? panel.context.path : undefined;
  };
  app.commands.addCommand(CommandIDs.submitNotebook, {
    label: ({ selected }) =>
      selected ? trans.__('Submit as a Job…') : trans.__('Submit Notebook as a Job…'),
    caption: trans.__('Run all of the notebook as one job, and keep an executed copy'),
    icon: ({ selected }) => (selected ? submitIcon : undefined),
    isEnabled: args => !!pathFor(args),
    describedBy: {
      args: {
        type: 'object',
        properties: {
          path: { type: 'string', description: trans.__('The notebook, if not the current one') },
          selected: { type: 'boolean', description: trans.__("Take the file browser's selection") }
        }
      }
    },
    execute: args => {
      const path = pathFor(args);
      const title = trans.__('Cannot Submit the Notebook');
      return path && reporting(title, () => submitNotebook(services, path));
    }
  });
}
