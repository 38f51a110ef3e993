// The commands behind the cell's button and the menu beside it. The schema places them.

import { CodeCell } from '@jupyterlab/cells';
import { caretDownEmptyThinIcon, MenuSvg } from '@jupyterlab/ui-components';

import { CommandIDs } from '../commands';
import { submitIcon } from '../icons';
import { IServices } from '../services';
import { trans } from '../translation';
import { reporting } from '../wording';
import { submitLine, withProfile } from './line';
import { chooseResources } from './resources';
import { ITarget, Submitter } from './submitter';

export function addSubmitCommands(services: IServices): void {
  const { app, notebooks, store } = services;
  const { commands } = app;
  const submitter = new Submitter(services);
  const profiles = () => store.session?.profiles ?? {};

  const current = (): ITarget | null => {
    const panel = notebooks.currentWidget;
    const cell = panel?.content.activeCell;
    return panel && cell instanceof CodeCell ? { panel, cell } : null;
  };
  const onCode = { isVisible: () => !!current(), isEnabled: () => !!current() };
  const attempt = (
    work: (target: ITarget) => Promise<void>,
    title = trans.__('Cannot Submit the Cell')
  ) => {
    const target = current();
    return target && reporting(title, () => work(target));
  };

  commands.addCommand(CommandIDs.submitCell, {
    ...onCode,
    label: ({ profile }) =>
      typeof profile === 'string'
        ? `${profile}: ${profiles()[profile] ?? ''}`
        : trans.__('Submit Cell as a Job'),
    caption: trans.__('Submit this cell as a job'),
    icon: ({ toolbar }) => (toolbar ? submitIcon : undefined),
    describedBy: {
      args: {
        type: 'object',
        properties: { profile: { type: 'string', description: trans.__('The profile to use') } }
      }
    },
    execute: ({ profile }) =>
      attempt(target =>
        submitter.submit(
          target,
          typeof profile === 'string'
            ? withProfile(submitter.optionsFor(target.cell), profile)
            : undefined
        )
      )
  });

  commands.addCommand(CommandIDs.chooseResources, {
    ...onCode,
    label: trans.__('Submit with Resources…'),
    execute: () =>
      attempt(async target => {
        submitter.check(target);
        const options = await chooseResources(submitter.optionsFor(target.cell), profiles());
        if (options !== null) {
          await submitter.submit(target, options);
        }
      })
  });

  commands.addCommand(CommandIDs.runHere, {
    ...onCode,
    label: trans.__('Run Here Again'),
    caption: trans.__("Remove the cell's submit line, and run it in the kernel"),
    isEnabled: () => !!submitLine(current()?.cell.model.sharedModel.source ?? ''),
    execute: () => attempt(target => submitter.runHere(target), trans.__('Cannot Run the Cell'))
  });

  const menu = new MenuSvg({ commands });
  commands.addCommand(CommandIDs.submitMenu, {
    ...onCode,
    label: trans.__('Submit with a Profile…'),
    caption: trans.__("Choose the job's resources"),
    icon: ({ toolbar }) => (toolbar ? caretDownEmptyThinIcon : undefined),
    execute: () => {
      const node = current()?.cell.node;
      if (!node) {
        return;
      }
      menu.clearItems();
      Object.keys(profiles()).forEach(profile =>
        menu.addItem({ command: CommandIDs.submitCell, args: { profile } })
      );
      menu.addItem({ command: CommandIDs.chooseResources });
      menu.addItem({ type: 'separator' });
      menu.addItem({ command: CommandIDs.runHere });
      // Lab hides a cell's toolbar where it would cover the code.
      const button = node
        .querySelector(`[data-command="${CommandIDs.submitMenu}"]`)
        ?.getBoundingClientRect();
      const { right, top } = node.getBoundingClientRect();
      menu.open(button?.width ? button.left : right, button?.width ? button.bottom : top);
    }
  });

  const notify = () => {
    for (const id of [CommandIDs.submitCell, CommandIDs.submitMenu]) {
      commands.notifyCommandChanged(id);
    }
  };
  notebooks.activeCellChanged.connect(notify);
  notebooks.currentChanged.connect(notify);
}
