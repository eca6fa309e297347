import type { BrokerHeaders } from '../broker-headers.js';

type Options = { properties?: { userProperties?: object; messageExpiryInterval?: number } };

interface Client {
  options?: { protocolVersion?: number };
  mergePacketOptions(...own: unknown[]): Options | undefined;
}

type Context = { getPacket(): Options };

/** Only the broker expires a request. Every subscriber gets it, so none may have it sent again. */
export const mqttHeaders: BrokerHeaders<Client, Context> = {
  client: 'ClientMqtt',
  server: 'ServerMqtt',
  add(client, additions) {
    // MQTT 3 has no properties.
    if (client.options?.protocolVersion !== 5) return {};
    return {
      mergePacketOptions(...args) {
        const own = client.mergePacketOptions(...args);
        const ms = additions.timeToLiveMs();
        const properties = {
          ...(ms !== undefined && { messageExpiryInterval: Math.ceil(ms / 1000) }),
          ...own?.properties,
          userProperties: { ...additions.headers, ...own?.properties?.userProperties },
        };
        return { ...own, properties };
      },
    };
  },
  // Nest 11 deletes a record's options as it sends it, and a repeat would go without them.
  protect: (data, { MqttRecord }) =>
    data instanceof MqttRecord && data.constructor === MqttRecord
      ? new MqttRecord(data.data, data.options)
      : data,
  read: (context) => context.getPacket().properties?.userProperties,
};
