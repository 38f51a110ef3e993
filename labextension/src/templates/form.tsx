// A tab that lists the templates, and submits one through a form made from its fields.

import { ILayoutRestorer } from '@jupyterlab/application';
import { MainAreaWidget } from '@jupyterlab/apputils';
import { PathExt } from '@jupyterlab/coreutils';
import { FileDialog, IDefaultFileBrowser } from '@jupyterlab/filebrowser';
import { ILauncher } from '@jupyterlab/launcher';
import { Button, ReactWidget } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { IJob, request } from '../api';
import { CommandIDs } from '../commands';
import { Problem } from '../components';
import { gpuIcon } from '../icons';
import { IServices } from '../services';
import { useAnswer } from '../sidebar/section';
import { MemoryRemark } from '../submit/memory';
import { Tabs } from '../tabs';
import { trans } from '../translation';
import { messageOf } from '../wording';
import { useDraft } from './drafts';
import { FieldRow, IField, initialText } from './fields';

interface ITemplate {
  name: string;
  owner: string | null;
  recent: boolean;
  description: string;
  options: string;
  fields: IField[];
  error: string | null;
}

interface IContext {
  services: IServices;
  files: IDefaultFileBrowser | null;
  /** Where the job runs, inside the server's own folder. */
  folder: string;
}

async function pickPath({ files, folder }: IContext): Promise<string | null> {
  if (!files) {
    return null;
  }
  const { value } = await FileDialog.getOpenFiles({
    manager: files.model.manager,
    defaultPath: folder,
    title: trans.__('Choose a File or Folder')
  });
  return value?.length ? PathExt.relative(`/${folder}`, `/${value[0].path}`) || '.' : null;
}

function Form(props: { template: ITemplate; context: IContext; onSent: () => void }): JSX.Element {
  const { template, context } = props;
  const draft = `${context.folder}:${template.name}`; // its paths start from that folder
  const [typed, setValues] = useDraft<Record<string, string>>(`values:${draft}`, {});
  const [options, setOptions] = useDraft(`options:${draft}`, '');
  // The template may have lost a field since.
  const values = Object.fromEntries(
    Object.entries(typed).filter(([name]) => template.fields.some(field => field.name === name))
  );
  const [sending, setSending] = useState(false);
  const [[problem, note], setOutcome] = useState(['', '']);

  const send = async () => {
    setSending(true);
    setOutcome(['', trans.__('Submitting…')]);
    try {
      const path = `templates/${encodeURIComponent(template.name)}`;
      const body = { values, options, folder: context.folder };
      const job = await request<IJob & { remarks: string }>(path, 'POST', body);
      setOutcome(['', `${trans.__('Submitted as job %1.', job.id)} ${job.remarks}`]);
      props.onSent();
      void context.services.store.refresh();
      await context.services.app.commands.execute(CommandIDs.showJobs, { job: job.id });
    } catch (error) {
      setOutcome([messageOf(error), '']);
    }
    setSending(false);
  };
  const reset = () => {
    setValues({});
    setOptions('');
    setOutcome(['', '']);
  };
  const usual = template.options
    ? trans.__('Added to the template’s own: %1', template.options)
    : trans.__('Such as: --gpus 1 --time 2h');
  return (
    <form
      aria-label={template.name}
      onSubmit={event => {
        event.preventDefault();
        if (!sending) {
          void send();
        }
      }}
    >
      {template.fields.map(field => (
        <FieldRow
          key={field.name}
          field={field}
          value={values[field.name] ?? initialText(field)}
          onChange={value => setValues(before => ({ ...before, [field.name]: value }))}
          browse={() => pickPath(context)}
        />
      ))}
      <FieldRow
        field={{ name: trans.__('Resources'), type: 'text', help: usual, default: '', choices: [] }}
        value={options}
        onChange={setOptions}
        browse={() => pickPath(context)}
      />
      <MemoryRemark line={options} />
      <Problem text={problem} />
      <div className="gpulab-actions">
        <Button type="submit" className="jp-mod-styled jp-mod-accept" aria-disabled={sending}>
          {trans.__('Submit')}
        </Button>
        <Button type="button" className="jp-mod-styled jp-mod-reject" onClick={reset}>
          {trans.__('Reset')}
        </Button>
      </div>
      <p role="status" className="gpulab-muted">
        {note || trans.__('The job runs in the folder /%1', context.folder)}
      </p>
    </form>
  );
}

function Templates({ context }: { context: IContext }): JSX.Element {
  const [sent, setSent] = useState(0);
  const [name, setName] = useDraft(`template:${context.folder}`, '');
  const { answer, problem } = useAnswer<{ templates: ITemplate[] }>('templates', true, 0, sent);
  const all = answer?.templates ?? [];
  const chosen = all.find(each => each.name === name) ?? all[0];
  const group = (title: string, templates: ITemplate[]) =>
    templates.length > 0 && (
      <section aria-label={title}>
        <h3>{title}</h3>
        {templates.map(each => (
          <button
            key={each.name}
            aria-current={each === chosen}
            title={each.description}
            onClick={() => setName(each.name)}
          >
            {each.name}
          </button>
        ))}
      </section>
    );
  return (
    <>
      <nav aria-label={trans.__('Templates')}>
        {group(
          trans.__('Recently used'),
          all.filter(each => each.recent)
        )}
        {group(
          trans.__('Templates'),
          all.filter(each => !each.recent)
        )}
      </nav>
      <div className="gpulab-template">
        <Problem text={problem} />
        {chosen && (
          <>
            <h2>{chosen.name}</h2>
            <p>{chosen.description}</p>
            {chosen.owner && (
              <p className="gpulab-muted">
                {trans.__('Published by %1. It runs as you.', chosen.owner)}
              </p>
            )}
            {chosen.error ? (
              <Problem text={chosen.error} />
            ) : (
              <Form
                key={chosen.name}
                template={chosen}
                context={context}
                onSent={() => setSent(sent + 1)}
              />
            )}
          </>
        )}
      </div>
    </>
  );
}

export function addTemplates(
  services: IServices,
  files: IDefaultFileBrowser | null,
  launcher: ILauncher | null,
  restorer: ILayoutRestorer | null
): void {
  const { app } = services;
  const tabs = new Tabs(services, restorer, 'gpulab-new-job', CommandIDs.newJob);
  app.commands.addCommand(CommandIDs.newJob, {
    label: ({ isPalette }) =>
      isPalette ? trans.__('New Job from a Template') : trans.__('New Job'),
    caption: trans.__('Submit a job from a template'),
    icon: ({ isPalette }) => (isPalette ? undefined : gpuIcon),
    execute: ({ cwd }) => {
      const folder = typeof cwd === 'string' ? cwd : (files?.model.path ?? '');
      return tabs.show(encodeURIComponent(folder), { cwd: folder }, () => {
        const content = ReactWidget.create(<Templates context={{ services, files, folder }} />);
        content.addClass('gpulab-templates');
        const widget = new MainAreaWidget({ content });
        widget.title.label = trans.__('New Job');
        widget.title.caption = trans.__('A new job in the folder /%1', folder);
        widget.title.icon = gpuIcon;
        return widget;
      });
    }
  });
  launcher?.add({ command: CommandIDs.newJob, category: trans.__('GPU Lab') });
}
