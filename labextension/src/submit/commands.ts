// The commands behind the cell's button and the menu beside it. The schema places them.

import { CodeCell } from '@jupyterlab/cells';
import { caretDownEmptyThinIcon, MenuSvg } from '@jupyterlab/ui-components';

import { allocationsOf } from '../allocations';
import { CommandIDs } from '../commands';
import { submitIcon } from '../icons';
import { IServices } from '../services';
import { trans } from '../translation';
import { reporting } from '../wording';
import { namesResources, placeOf, submitLine, withPlace, withProfile, withWait } from './line';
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
    label: ({ profile, wait, place }) => {
      if (typeof profile === 'string') {
        return `${profile}: ${profiles()[profile] ?? ''}`;
      }
      if (place) {
        return place === 'live' ? trans.__('Run in Live Workers') : trans.__('Submit to the Queue');
      }
      return wait ? trans.__('Submit and Wait') : trans.__('Submit Cell as a Job');
    },
    caption: trans.__('Submit this cell as a job'),
    icon: ({ toolbar }) => (toolbar ? submitIcon : undefined),
    describedBy: {
      args: {
        type: 'object',
        properties: {
          profile: { type: 'string', description: trans.__('The profile to use') },
          wait: { type: 'boolean', description: trans.__('Whether the cell waits for its job') },
          place: { enum: ['live', 'queue'], description: trans.__('Where the cell runs') }
        }
      }
    },
    execute: ({ profile, wait, place }) =>
      attempt(target => {
        let options: string | undefined;
        if (typeof profile === 'string') {
          options = withProfile(submitter.jobOptionsFor(target), profile);
        }
        if (typeof wait === 'boolean') {
          options = withWait(options ?? submitter.jobOptionsFor(target), wait);
        }
        if (place === 'live' || place === 'queue') {
          options = withPlace(options ?? submitter.jobOptionsFor(target), place);
        }
        return submitter.submit(target, options);
      })
  });

  commands.addCommand(CommandIDs.toggleWait, {
    label: trans.__('Always Wait for New Submits'),
    caption: trans.__('Have the submit button write --wait, so that Run All works'),
    isEnabled: () => !!services.settings,
    isToggled: () => !!services.settings?.composite.wait,
    execute: () => services.settings?.set('wait', !services.settings.composite.wait)
  });

  commands.addCommand(CommandIDs.chooseResources, {
    ...onCode,
    label: trans.__('Submit with Resources…'),
    execute: () =>
      attempt(async target => {
        submitter.check(target);
        const offered = submitter.optionsFor(target);
        const [held] = allocationsOf(store, target.panel);
        const options = await chooseResources(offered, profiles(), held);
        target.panel.content.activate();
        if (options === null) {
          return;
        }
        if (namesResources(offered) && !namesResources(options) && placeOf(options) !== 'live') {
          submitter.remember(''); // taking them all away is a choice too
        }
        await submitter.submit(target, options);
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
      menu.addItem({ command: CommandIDs.submitCell, args: { place: 'live' } });
      menu.addItem({ command: CommandIDs.submitCell, args: { place: 'queue' } });
      menu.addItem({ type: 'separator' });
      menu.addItem({ command: CommandIDs.submitCell, args: { wait: true } });
      menu.addItem({ command: CommandIDs.toggleWait });
      menu.addItem({ type: 'separator' });
      menu.addItem({ command: CommandIDs.runHere });
      // A cell has no toolbar in a narrow window, or if the settings say so.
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
