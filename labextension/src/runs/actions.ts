// What can be done with the selected runs.

import { Notification } from '@jupyterlab/apputils';

import { request } from '../api';
import { downloadCsv } from '../download';
import { keep, whenReady } from '../kernel';
import { IServices } from '../services';
import { trans } from '../translation';
import { ask, IField } from './dialogs';
import { addCell, notebookField, notebookOf, withKernelFor } from './notebooks';
import { fullText, IColumn, IRun } from './rows';

const LIKELY_MODEL = /model|net|clf|classifier|regressor|estimator|pipe/i;

function idsOf(runs: IRun[]): string[] {
  return runs.map(run => run.id);
}

function tagsOf(run: IRun): string[] {
  return (run.values.tags as string[] | undefined) ?? [];
}

function titleOf(runs: IRun[]): string {
  return runs.length === 1 ? runs[0].id : trans.__('%1 runs', runs.length);
}

export async function exportCsv(runs: IRun[], columns: IColumn[]): Promise<void> {
  const names = [...new Set(['id', ...columns.map(each => each.name)])];
  const body = { runs: idsOf(runs), columns: names };
  const { csv } = await request<{ csv: string }>('runs/csv', 'POST', body);
  downloadCsv('runs.csv', csv);
}

/** Edits the tags that all these runs have. Each keeps its others. */
export async function editTags(runs: IRun[]): Promise<void> {
  const shared = tagsOf(runs[0]).filter(tag => runs.every(run => tagsOf(run).includes(tag)));
  const others = [...new Set(runs.flatMap(tagsOf))].filter(tag => !shared.includes(tag));
  const tags: IField = {
    label: trans.__('Tags, with commas between'),
    value: shared.join(', '),
    hint: trans.__('Such as baseline, for the paper')
  };
  const dropped: IField = {
    label: trans.__('Remove a tag that only some have'),
    value: '',
    choices: [['', trans.__('None')], ...others.map((tag): [string, string] => [tag, tag])]
  };
  const fields = others.length ? [tags, dropped] : [tags];
  const title = trans.__('Tags of %1', titleOf(runs));
  await ask({ title, accept: trans.__('Save'), fields }, () => {
    const typed = tags.value
      .split(',')
      .map(tag => tag.trim())
      .filter(Boolean);
    const add = typed.filter(tag => !shared.includes(tag));
    const remove = [...shared, dropped.value].filter(tag => tag && !typed.includes(tag));
    return request('runs/labels', 'POST', { runs: idsOf(runs), add, remove });
  });
}

export async function editNote(runs: IRun[]): Promise<void> {
  const notes = [...new Set(runs.map(run => fullText(run.values.note)))];
  const note = { label: trans.__('Note'), value: notes.length === 1 ? notes[0] : '', lines: 5 };
  const form = {
    title: trans.__('Note on %1', titleOf(runs)),
    accept: notes.length === 1 ? trans.__('Save') : trans.__('Replace Notes'),
    fields: [note],
    remark: notes.length === 1 ? '' : trans.__('Their notes differ. This one replaces them all.')
  };
  await ask(form, () => request('runs/labels', 'POST', { runs: idsOf(runs), note: note.value }));
}

/** Whether it has variables, or a function's return value. */
export function hasResult({ kind, has_data, variables, values }: IRun): boolean {
  const hasReturned = kind === 'function' && values.state === 'completed';
  return has_data && (hasReturned || (kind === 'cell' && variables.length > 0));
}

function variableField(run: IRun, value: string, first: [string, string][] = []): IField {
  const names = [...run.variables].sort().map((name): [string, string] => [name, name]);
  return { label: trans.__('Variable'), value, choices: [...first, ...names] };
}

export async function loadResult(services: IServices, run: IRun): Promise<string | void> {
  const notebook = notebookField(services, notebookOf(run));
  const variable = variableField(run, '', [['', trans.__('All')]]);
  const isCell = run.kind === 'cell';
  const form = {
    title: trans.__('Load the Result of %1', run.id),
    accept: trans.__('Load'),
    fields: isCell ? [notebook, variable] : [notebook],
    remark: isCell ? '' : trans.__('A new cell binds the name "result" to what it returned.')
  };
  const panel = await ask(form, () => services.actions.openNotebook(notebook.value));
  if (panel && !isCell) {
    const code = `from jupyter_gpu_lab import get_job\n\nresult = get_job("${run.id}").result()`;
    await addCell(panel, code);
  } else if (panel) {
    const session = await whenReady(panel.sessionContext);
    const said = await services.actions.pull(run.id, session, [variable.value].filter(Boolean));
    if (said) {
      Notification.info(said, { autoClose: 8000 }); // the notebook now covers the button
    }
    return said;
  }
}

export async function keepModel(services: IServices, run: IRun): Promise<string | void> {
  const { models } = await request<{ models: { name: string }[] }>('models');
  const name: IField = {
    label: trans.__('Name'),
    value: '',
    hint: trans.__('Such as digits'),
    suggestions: [...new Set(models.map(each => each.name))]
  };
  const objects = run.variables.filter(each => !(each in run.values));
  const likely = objects.includes('model')
    ? 'model'
    : objects.find(each => LIKELY_MODEL.test(each));
  const variable = variableField(run, likely ?? objects[0] ?? run.variables[0]);
  const isCell = run.kind === 'cell';
  const form = {
    title: trans.__('Keep a Model from %1', run.id),
    accept: trans.__('Keep'),
    fields: isCell ? [name, variable] : [name],
    remark: trans.__('It becomes the next version of this name, and stays when the job is deleted.')
  };
  const said = await ask(form, () =>
    withKernelFor(services, run, kernel =>
      keep(kernel, run.id, name.value, isCell ? variable.value : 'result')
    )
  );
  if (said) {
    Notification.success(said, { autoClose: 8000 }); // another run may be selected by now
  }
  return said;
}
