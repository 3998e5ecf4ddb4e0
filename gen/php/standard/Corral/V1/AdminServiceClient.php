<?php
// GENERATED CODE -- DO NOT EDIT!

namespace Corral\V1;

/**
 * AdminService answers operators' questions. It changes nothing and returns no
 * value's bytes. Where tokens are set, every RPC but GetServerInfo needs the right "admin".
 */
class AdminServiceClient extends \Grpc\BaseStub {

    /**
     * @param string $hostname hostname
     * @param array $opts channel options
     * @param \Grpc\Channel $channel (optional) re-use channel object
     */
    public function __construct($hostname, $opts, $channel = null) {
        parent::__construct($hostname, $opts, $channel);
    }

    /**
     * Inspect says what the store knows of a key, and why it is not fresh.
     * @param \Corral\V1\InspectRequest $argument input argument
     * @param array $metadata metadata
     * @param array $options call options
     * @return \Grpc\UnaryCall
     */
    public function Inspect(\Corral\V1\InspectRequest $argument,
      $metadata = [], $options = []) {
        return $this->_simpleRequest('/corral.v1.AdminService/Inspect',
        $argument,
        ['\Corral\V1\InspectResponse', 'decode'],
        $metadata, $options);
    }

    /**
     * ListHotKeys ranks recent keys by the time that the origin spent on them.
     * @param \Corral\V1\ListHotKeysRequest $argument input argument
     * @param array $metadata metadata
     * @param array $options call options
     * @return \Grpc\UnaryCall
     */
    public function ListHotKeys(\Corral\V1\ListHotKeysRequest $argument,
      $metadata = [], $options = []) {
        return $this->_simpleRequest('/corral.v1.AdminService/ListHotKeys',
        $argument,
        ['\Corral\V1\ListHotKeysResponse', 'decode'],
        $metadata, $options);
    }

    /**
     * GetStoreReport examines the store. A store that is away is a finding, not an error.
     * @param \Corral\V1\GetStoreReportRequest $argument input argument
     * @param array $metadata metadata
     * @param array $options call options
     * @return \Grpc\UnaryCall
     */
    public function GetStoreReport(\Corral\V1\GetStoreReportRequest $argument,
      $metadata = [], $options = []) {
        return $this->_simpleRequest('/corral.v1.AdminService/GetStoreReport',
        $argument,
        ['\Corral\V1\GetStoreReportResponse', 'decode'],
        $metadata, $options);
    }

    /**
     * GetServerInfo says which server this is and what it can do.
     * @param \Corral\V1\GetServerInfoRequest $argument input argument
     * @param array $metadata metadata
     * @param array $options call options
     * @return \Grpc\UnaryCall
     */
    public function GetServerInfo(\Corral\V1\GetServerInfoRequest $argument,
      $metadata = [], $options = []) {
        return $this->_simpleRequest('/corral.v1.AdminService/GetServerInfo',
        $argument,
        ['\Corral\V1\GetServerInfoResponse', 'decode'],
        $metadata, $options);
    }

}
