// The commands that open the Runs and Usage tabs, and the lists of models and of images.

import { ILayoutRestorer } from '@jupyterlab/application';
import { MainAreaWidget } from '@jupyterlab/apputils';
import { ILauncher } from '@jupyterlab/launcher';
import React from 'react';

import { CommandIDs } from '../commands';
import { imagesIcon, modelIcon, runsIcon, usageIcon } from '../icons';
import { ImagesTab } from '../images/tab';
import { IServices } from '../services';
import { Section } from '../sidebar/section';
import { Tabs } from '../tabs';
import { trans } from '../translation';
import { UsageTab } from '../usage/tab';
import { ModelsTab } from './models';
import { RunsTab } from './tab';

export function addRuns(
  services: IServices,
  launcher: ILauncher | null,
  restorer: ILayoutRestorer | null
): void {
  const kinds = [
    {
      name: 'gpulab-runs',
      command: CommandIDs.showRuns,
      label: trans.__('Runs'),
      inPalette: trans.__('Show and Compare Runs'),
      caption: trans.__("Sort and compare your jobs' inputs and results"),
      icon: runsIcon,
      Content: RunsTab
    },
    {
      name: 'gpulab-models',
      command: CommandIDs.showModels,
      label: trans.__('Models'),
      inPalette: trans.__('Show Kept Models'),
      caption: trans.__('List the models that you have kept'),
      icon: modelIcon,
      Content: ModelsTab
    },
    {
      name: 'gpulab-images',
      command: CommandIDs.showImages,
      label: trans.__('Images'),
      inPalette: trans.__('Show Container Images'),
      caption: trans.__('List, add, build and remove container images'),
      icon: imagesIcon,
      Content: ImagesTab
    },
    {
      name: 'gpulab-usage',
      command: CommandIDs.showUsage,
      label: trans.__('Usage'),
      inPalette: trans.__('Show GPU Usage'),
      caption: trans.__("Chart your GPU-hours, an account's or the site's"),
      icon: usageIcon,
      Content: UsageTab
    }
  ];
  for (const { name, command, label, inPalette, caption, icon, Content } of kinds) {
    const tabs = new Tabs(services, restorer, name, command);
    const make = () => {
      const content = new Section(label, visible => <Content {...{ services, visible }} />);
      content.addClass('gpulab-runs');
      content.title.icon = icon;
      content.title.caption = caption;
      return new MainAreaWidget({ content });
    };
    services.app.commands.addCommand(command, {
      label: ({ isPalette }) => (isPalette ? inPalette : label),
      caption,
      icon: ({ isPalette }) => (isPalette ? undefined : icon),
      execute: () => tabs.show('tab', {}, make)
    });
    launcher?.add({ command, category: trans.__('GPU Lab') });
  }
}
